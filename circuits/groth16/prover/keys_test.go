package prover

import (
	"testing"

	curve "github.com/consensys/gnark-crypto/ecc/bn254"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	"github.com/consensys/gnark/constraint"
)

// A cheat's prover need not stop at a false witness: here it takes the square for minus itself.
func TestAProofFromOtherConstraintsIsRefused(t *testing.T) {
	keys, _ := square(t)
	data := keys.System.CallData
	data[len(data)-2] = constraint.CoeffIdMinusOne // the coefficient of the published square
	values := fr.Vector{*new(fr.Element).Neg(&nine[0]), fr.NewElement(3)}
	if _, err := keys.Prove(values); err == nil || err == ErrUnsatisfied {
		t.Errorf("the solver should pass and the verifier refuse; got %v", err)
	}
}

// A commitment to a public wire would change the statement.
func TestOnlySecretsCanBeCommittedTo(t *testing.T) {
	keys, _ := square(t)
	public, basis := keys.Verifying.G1.K[1], keys.Proving.CommitmentKeys[0]
	commitmentKey := keys.Verifying.CommitmentKeys[0]
	for name, opening := range map[string]curve.G1Affine{
		"itself": public, "nothing": {}, "a secret's": basis.BasisExpSigma[0],
	} {
		if commitmentKey.Verify(public, opening) == nil {
			t.Errorf("a public wire was committed to, with %s as the proof of its opening", name)
		}
	}
	must(t, commitmentKey.Verify(basis.Basis[0], basis.BasisExpSigma[0]))
}
