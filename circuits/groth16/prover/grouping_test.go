package prover

import (
	"slices"
	"testing"

	curve "github.com/consensys/gnark-crypto/ecc/bn254"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	groth16 "github.com/consensys/gnark/backend/groth16/bn254"
)

func TestEqualQuotientsShareAPointForOneProof(t *testing.T) {
	keys := keysOf(t,
		1, 4, // the version and the number of steps
		0, 5, // secrets in cells 3 to 7
		2, 1, 3, 2, // a wide product that is in no left factor
		3, 5, 3, 4, 5, 6, 7, 2, 2, 2, 2, 2, // each secret ÷ the challenge
		5, 1, 3, // publish the first
	)
	before := slices.Concat(keys.Proving.G1.A, keys.Proving.G1.K)
	for moved, secrets := range [][]uint64{{1, 2, 3, 4, 5}, {1, 2, 3, 4, 1}, {7, 2, 7, 2, 5}, {7, 2, 7, 2, 7}} {
		values := fr.Vector{fr.NewElement(secrets[0])}
		for _, secret := range secrets {
			values = append(values, fr.NewElement(secret))
		}
		_, err := keys.Prove(values) // which verifies its proof
		must(t, err)

		full, err := maskedWitness(values, 1, 6)
		must(t, err)
		system, key := keys.grouped()
		_, err = groth16.Prove(system, key, full)
		must(t, err)
		left := slices.DeleteFunc(slices.Concat(key.G1.A, key.G1.K), func(p curve.G1Affine) bool { return p.IsInfinity() })
		if len(left) != len(before)-2*moved {
			t.Errorf("%d of %d points are left for %v", len(left), len(before), secrets)
		}
	}
	if !slices.Equal(before, slices.Concat(keys.Proving.G1.A, keys.Proving.G1.K)) {
		t.Error("a proof changed the loaded key")
	}
}
