// Package ceremony drives gnark's multi-party setup, over one file for each contribution.
package ceremony

import (
	"errors"
	"fmt"
	"io"

	"github.com/consensys/gnark-crypto/ecc"
	groth16 "github.com/consensys/gnark/backend/groth16/bn254"
	"github.com/consensys/gnark/backend/groth16/bn254/mpcsetup"
	cs "github.com/consensys/gnark/constraint/bn254"

	"jst/circuits/groth16/prover"
)

// Phase names the contributions to one phase, in order, and the beacon that closes it. Start names
// the parameters before the first contribution, where a transcript holds them.
type Phase struct {
	Start  string
	Files  []string
	Beacon []byte
}

// state is the parameters of a phase after some contributions.
type state[T any] interface {
	*T
	io.ReaderFrom
	io.WriterTo
	Contribute()
	Verify(next *T) error
}

// Start1 writes the parameters of phase 1 before any contribution.
func Start1(size uint64, target string) error { return save(mpcsetup.NewPhase1(size), target) }

// Contribute1 checks phase 1, and adds a contribution.
func Contribute1(size uint64, first Phase, target string) error {
	last, err := Verify1(size, first)
	if err != nil {
		return err
	}
	last.Contribute()
	return save(last, target)
}

// Contribute2 checks the contributions to phase 2, and adds another. It spares the contributor the
// long work of deriving the start: on a false one, Verify2 accepts no contribution.
func Contribute2(second Phase, target string) error {
	start, err := load[mpcsetup.Phase2](second.Start)
	if err != nil {
		return fmt.Errorf("the start of phase 2 is not valid: %w", err)
	}
	last, err := follow(start, second, 2)
	if err != nil {
		return err
	}
	last.Contribute()
	return save(last, target)
}

// Verify1 checks that each contribution to phase 1 builds on the one before.
func Verify1(size uint64, first Phase) (*mpcsetup.Phase1, error) {
	return follow(mpcsetup.NewPhase1(size), first, 1)
}

// Second is phase 2, derived from the circuit itself and followed through its contributions.
type Second struct {
	system        *cs.R1CS
	commons       mpcsetup.SrsCommons
	evaluations   mpcsetup.Phase2Evaluations
	last          *mpcsetup.Phase2
	contributions int
}

// Verify2 checks and closes phase 1, then checks the contributions to phase 2.
func Verify2(size uint64, first, second Phase, system *cs.R1CS) (*Second, error) {
	n := ecc.NextPowerOfTwo(uint64(system.GetNbConstraints()))
	if n > size {
		return nil, fmt.Errorf("phase 1 serves %d constraints, and the circuit needs %d", size, n)
	}
	if len(first.Files) == 0 {
		return nil, errors.New("phase 1 has no contribution")
	}
	last, err := Verify1(size, first)
	if err != nil {
		return nil, err
	}
	s := &Second{system: system, commons: last.Seal(first.Beacon), contributions: len(second.Files)}
	g1, g2 := &s.commons.G1, &s.commons.G2
	g1.Tau, g1.AlphaTau, g1.BetaTau, g2.Tau = g1.Tau[:2*n-1], g1.AlphaTau[:n], g1.BetaTau[:n], g2.Tau[:n]
	initial := new(mpcsetup.Phase2)
	s.evaluations = initial.Initialize(system, &s.commons)
	s.last, err = follow(initial, second, 2)
	return s, err
}

// Save writes the parameters that the next contributor builds on.
func (s *Second) Save(target string) error { return save(s.last, target) }

// Seal closes phase 2 with the beacon.
func (s *Second) Seal(beacon []byte) (prover.Keys, error) {
	if s.contributions == 0 {
		return prover.Keys{}, errors.New("phase 2 has no contribution")
	}
	proving, verifying := s.last.Seal(&s.commons, &s.evaluations, beacon)
	return prover.Keys{
		System:    s.system,
		Proving:   proving.(*groth16.ProvingKey),
		Verifying: verifying.(*groth16.VerifyingKey),
	}, nil
}

// follow checks every file of a phase, from its true start, and returns the last parameters.
func follow[T any, S state[T]](last S, phase Phase, number int) (S, error) {
	if phase.Start != "" {
		if err := holds(phase.Start, last); err != nil {
			return nil, fmt.Errorf("the start of phase %d is not valid: %w", number, err)
		}
	}
	for i, path := range phase.Files {
		next, err := load[T, S](path)
		if err == nil {
			err = last.Verify(next)
		}
		if err == nil {
			err = holds(path, next) // gnark reads other spellings too, which have other receipts
		}
		if err != nil {
			return nil, fmt.Errorf("contribution %d to phase %d is not valid: %w", i+1, number, err)
		}
		last = next
	}
	return last, nil
}
