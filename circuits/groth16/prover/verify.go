package prover

import (
	"errors"
	"fmt"
	"slices"

	curve "github.com/consensys/gnark-crypto/ecc/bn254"
	"github.com/consensys/gnark-crypto/ecc/bn254/fp"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	"github.com/consensys/gnark/backend"
	groth16 "github.com/consensys/gnark/backend/groth16/bn254"
)

// ProofSize is the length of a proof: A, B, C, the commitment and the proof of its opening, as
// uncompressed big-endian coordinates in the EVM's order.
const ProofSize = 12 * fp.Bytes

// ReadProof decodes untrusted bytes. Each proof has exactly one encoding that it accepts.
func ReadProof(data []byte) (*groth16.Proof, error) {
	if len(data) != ProofSize {
		return nil, fmt.Errorf("a proof has %d bytes, not %d", ProofSize, len(data))
	}
	p := &groth16.Proof{Commitments: make([]curve.G1Affine, 1)}
	commitment, opening := &p.Commitments[0], &p.CommitmentPok
	for i, coordinate := range []*fp.Element{
		&p.Ar.X, &p.Ar.Y, &p.Bs.X.A1, &p.Bs.X.A0, &p.Bs.Y.A1, &p.Bs.Y.A0, &p.Krs.X, &p.Krs.Y,
		&commitment.X, &commitment.Y, &opening.X, &opening.Y,
	} {
		if coordinate.SetBytesCanonical(data[i*fp.Bytes:][:fp.Bytes]) != nil {
			return nil, errors.New("a coordinate is not below the field's modulus")
		}
	}
	for _, point := range []interface {
		IsInfinity() bool
		IsOnCurve() bool
		IsInSubGroup() bool
	}{&p.Ar, &p.Bs, &p.Krs, commitment, opening} {
		if point.IsInfinity() || !point.IsOnCurve() || !point.IsInSubGroup() {
			return nil, errors.New("a point is at infinity, off the curve or outside the subgroup")
		}
	}
	return p, nil
}

// Verify returns why the proof does not hold for the public values, or nil if it does.
func Verify(key *groth16.VerifyingKey, encoded []byte, publics fr.Vector) error {
	proof, err := ReadProof(encoded)
	if err != nil {
		return err
	}
	if wanted := publicCount(key); len(publics) != wanted {
		return fmt.Errorf("it has %d public values, not %d", len(publics), wanted)
	}
	// gnark appends the challenge to the slice that it is given.
	option := backend.WithVerifierHashToFieldFunction(hashToField())
	if groth16.Verify(proof, key, slices.Clone(publics), option) != nil {
		return errors.New("the pairing check fails")
	}
	return nil
}

// publicCount leaves out the constant one and the challenge.
func publicCount(key *groth16.VerifyingKey) int { return len(key.G1.K) - 2 }
