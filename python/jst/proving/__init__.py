"""What users store on the way to a proof: the circuit folder, keys, witnesses, salts and proofs.

Only `compiled`, `inputs`, `install` and `witness` need more than the standard library.
"""
