package prover

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	curve "github.com/consensys/gnark-crypto/ecc/bn254"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	"github.com/consensys/gnark/logger"

	"jst/circuits/groth16/program"
)

var nine = fr.Vector{fr.NewElement(9)}

// keysOf sets up the program that has these numbers after its magic.
func keysOf(t testing.TB, numbers ...uint32) Keys {
	logger.Disable()
	data, _ := binary.Append([]byte("jst-r1cs"), binary.LittleEndian, numbers)
	p, err := program.Read(data, program.MaxCells)
	must(t, err)
	system, err := p.Build()
	must(t, err)
	keys, err := Setup(system)
	must(t, err)
	return keys
}

// square proves that 9 is the square of a secret.
func square(t testing.TB) (Keys, []byte) {
	keys := keysOf(t, 1, 3, 0, 1, 2, 1, 3, 3, 5, 1, 4) // version, count; secret, product, public
	proof, err := keys.Prove(fr.Vector{nine[0], fr.NewElement(3)})
	must(t, err)
	return keys, proof
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAWrongWitnessGivesNoProof(t *testing.T) {
	keys, _ := square(t)
	if _, err := keys.Prove(fr.Vector{nine[0], fr.NewElement(4)}); err != ErrUnsatisfied {
		t.Errorf("got %v", err)
	}
}

func TestPointsOutsideTheGroupAreRefused(t *testing.T) {
	_, proof := square(t)
	var seed curve.E2
	seed.SetOne()
	var outside curve.G2Affine
	jacobian := curve.GeneratePointNotInG2(seed)
	if !outside.FromJacobian(&jacobian).IsOnCurve() {
		t.Fatal("the point should be on the curve")
	}
	raw := outside.RawBytes()
	for name, data := range map[string][]byte{
		"outside the subgroup": slices.Concat(proof[:64], raw[:], proof[192:]),
		"at infinity":          slices.Concat(make([]byte, 64), proof[64:]),
		"too long":             append(slices.Clone(proof), 0),
	} {
		if _, err := ReadProof(data); err == nil {
			t.Errorf("a proof that is %s was read", name)
		}
	}
}

// Damage never panics, never verifies, and never gives a second spelling of a proof.
func FuzzProof(f *testing.F) {
	keys, proof := square(f)
	f.Add([]byte{}, ProofSize)
	f.Add(bytes.Repeat([]byte{0x80}, ProofSize), ProofSize)
	f.Add([]byte{0, 1}, ProofSize-1)
	f.Fuzz(func(t *testing.T, damage []byte, length int) {
		data := slices.Concat(proof, damage)
		for i := range min(len(damage), ProofSize) {
			data[i] ^= damage[i]
		}
		data = data[:min(max(length, 0), len(data))]
		if parsed, err := ReadProof(data); err == nil && !bytes.Equal(parsed.MarshalSolidity(), data) {
			t.Fatal("the encoding is not canonical")
		}
		if err := Verify(keys.Verifying, data, nine); (err == nil) != bytes.Equal(data, proof) {
			t.Fatalf("got %v", err)
		}
	})
}
