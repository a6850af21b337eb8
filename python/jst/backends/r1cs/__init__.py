"""Plain R1CS in iden3's formats, for snarkjs and the provers that read its files."""

from jst.backends.groth16.poseidon import BN254 as FIELD
from jst.backends.r1cs.iden3 import write_r1cs, write_wtns
from jst.backends.r1cs.system import count

__all__ = ["FIELD", "count", "write_r1cs", "write_wtns"]
