// Package prover drives gnark's Groth16 on BN254: keys, proofs and the Solidity verifier.
package prover

import (
	"cmp"
	"errors"
	"hash"
	"runtime"

	"github.com/consensys/gnark-crypto/ecc"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	"github.com/consensys/gnark/backend"
	groth16 "github.com/consensys/gnark/backend/groth16/bn254"
	"github.com/consensys/gnark/backend/witness"
	cs "github.com/consensys/gnark/constraint/bn254"
	"golang.org/x/crypto/sha3"

	"jst/circuits/groth16/setup"
)

const (
	systemFile    = "constraints.bin"
	provingFile   = "proving.key"
	verifyingFile = "verifying.key"
)

// Keys is all that a prover needs.
type Keys struct {
	System    *cs.R1CS
	Proving   *groth16.ProvingKey
	Verifying *groth16.VerifyingKey
}

// hashToField makes the challenge, alike for prover, verifier and contract.
func hashToField() hash.Hash { return sha3.NewLegacyKeccak256() }

// Setup makes keys from secrets that it forgets.
func Setup(system *cs.R1CS) (Keys, error) {
	proving, verifying, err := setup.Keys(system)
	return Keys{system, proving, verifying}, err
}

// Save writes the keys into the folder, which exists.
func (f Folder) Save(keys Keys) error {
	runtime.GC() // gnark serializes in memory, and can reuse what making the keys has left
	written := make(chan error)
	go func() { written <- f.write(systemFile, writer(keys.System)) }()
	if err := cmp.Or(f.write(provingFile, keys.Proving.WriteDump), <-written); err != nil {
		return err
	}
	return f.write(verifyingFile, writer(keys.Verifying))
}

// Load reads all the keys.
func (f Folder) Load() (Keys, error) {
	verifying, err := f.LoadVerifying()
	if err != nil {
		return Keys{}, err
	}
	keys := Keys{new(cs.R1CS), new(groth16.ProvingKey), verifying}
	loaded := make(chan error)
	go func() { loaded <- f.read(systemFile, reader(keys.System)) }()
	return keys, errors.Join(f.read(provingFile, keys.Proving.ReadDump), <-loaded)
}

// LoadVerifying reads the verifying key alone, and checks its points.
func (f Folder) LoadVerifying() (*groth16.VerifyingKey, error) {
	key := new(groth16.VerifyingKey)
	return key, f.read(verifyingFile, reader(key))
}

// ErrUnsatisfied means that the values do not satisfy the constraints.
var ErrUnsatisfied = errors.New("the values do not satisfy the constraints")

// Prove takes the public values followed by the secrets, and returns a proof that it has verified.
func (k Keys) Prove(values fr.Vector) ([]byte, error) {
	publics := k.System.GetNbPublicVariables() - 1
	full, err := maskedWitness(values, publics, k.System.GetNbSecretVariables())
	if err != nil {
		return nil, err
	}
	system, key := k.grouped()
	proof, err := groth16.Prove(system, key, full, backend.WithProverHashToFieldFunction(hashToField()))
	if unsatisfied := new(cs.UnsatisfiedConstraintError); errors.As(err, &unsatisfied) {
		return nil, ErrUnsatisfied // gnark's own message would show private values
	} else if err != nil {
		return nil, err
	}
	encoded := proof.MarshalSolidity()
	if Verify(k.Verifying, encoded, values[:publics]) != nil {
		return nil, errors.New("the proving key and the verifying key come from different setups")
	}
	return encoded, nil
}

func maskedWitness(values fr.Vector, publics, secrets int) (witness.Witness, error) {
	if len(values)+1 != publics+secrets {
		return nil, errors.New("the witness has the wrong number of values")
	}
	var mask fr.Element
	if _, err := mask.SetRandom(); err != nil {
		return nil, err
	}
	full, err := witness.New(ecc.BN254.ScalarField())
	if err != nil {
		return nil, err
	}
	feed := make(chan any, 1024)
	go func() {
		for i := range values {
			feed <- &values[i]
		}
		feed <- &mask
		close(feed)
	}()
	return full, full.Fill(publics, secrets, feed)
}
