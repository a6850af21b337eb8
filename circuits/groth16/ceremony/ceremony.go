// Package ceremony drives gnark's multi-party setup, over one file for each contribution.
package ceremony

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/consensys/gnark-crypto/ecc"
	groth16 "github.com/consensys/gnark/backend/groth16/bn254"
	"github.com/consensys/gnark/backend/groth16/bn254/mpcsetup"
	cs "github.com/consensys/gnark/constraint/bn254"

	"jst/circuits/groth16/prover"
)

// Phase names the contributions to one phase, in order, and the beacon that closes it.
type Phase struct {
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

// Contribute1 checks the contributions that follow the parameters in start, and adds another.
func Contribute1(start string, files []string, target string) error {
	return contribute[mpcsetup.Phase1](start, files, target, 1)
}

// Contribute2 does the same for phase 2. Only Verify2 checks start itself.
func Contribute2(start string, files []string, target string) error {
	return contribute[mpcsetup.Phase2](start, files, target, 2)
}

// Verify1 checks that each contribution to phase 1 builds on the one before.
func Verify1(size uint64, files []string) (*mpcsetup.Phase1, error) {
	return follow(mpcsetup.NewPhase1(size), files, 1)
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
func Verify2(size uint64, first Phase, system *cs.R1CS, files []string) (*Second, error) {
	n := ecc.NextPowerOfTwo(uint64(system.GetNbConstraints()))
	if n > size {
		return nil, fmt.Errorf("phase 1 serves %d constraints, and the circuit needs %d", size, n)
	}
	if len(first.Files) == 0 {
		return nil, errors.New("phase 1 has no contribution")
	}
	last, err := Verify1(size, first.Files)
	if err != nil {
		return nil, err
	}
	s := &Second{system: system, commons: last.Seal(first.Beacon), contributions: len(files)}
	g1, g2 := &s.commons.G1, &s.commons.G2
	g1.Tau, g1.AlphaTau, g1.BetaTau, g2.Tau = g1.Tau[:2*n-1], g1.AlphaTau[:n], g1.BetaTau[:n], g2.Tau[:n]
	initial := new(mpcsetup.Phase2)
	s.evaluations = initial.Initialize(system, &s.commons)
	s.last, err = follow(initial, files, 2)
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

func follow[T any, S state[T]](last S, files []string, phase int) (S, error) {
	for i, path := range files {
		next, err := load[T, S](path)
		if err == nil {
			err = last.Verify(next)
		}
		if err != nil {
			return nil, fmt.Errorf("contribution %d to phase %d is not valid: %w", i+1, phase, err)
		}
		last = next
	}
	return last, nil
}

func contribute[T any, S state[T]](start string, files []string, target string, phase int) error {
	parameters, err := load[T, S](start)
	if err != nil {
		return fmt.Errorf("the start of phase %d is not valid: %w", phase, err)
	}
	if parameters, err = follow(parameters, files, phase); err != nil {
		return err
	}
	parameters.Contribute()
	return save(parameters, target)
}

func load[T any, S state[T]](path string) (S, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	parameters := S(new(T))
	if _, first := any(parameters).(*mpcsetup.Phase1); !lengthsFit(data, first) {
		return nil, errors.New("its lengths do not fit its size")
	}
	rest := bytes.NewReader(data)
	if _, err := parameters.ReadFrom(rest); err != nil {
		return nil, err
	}
	if rest.Len() > 0 {
		return nil, errors.New("data follows its end")
	}
	return parameters, nil
}

func save(parameters io.WriterTo, path string) error {
	var buffer bytes.Buffer
	if _, err := parameters.WriteTo(&buffer); err != nil {
		return err
	}
	return os.WriteFile(path, buffer.Bytes(), 0o666)
}
