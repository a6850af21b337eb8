package main

import (
	"errors"
	"runtime/debug"
	"strings"
	"time"

	groth16 "github.com/consensys/gnark/backend/groth16/bn254"

	"jst/circuits/groth16/ceremony"
	"jst/circuits/groth16/program"
	"jst/circuits/groth16/prover"
)

// session keeps the loaded keys from one proof to the next.
type session struct {
	keys      *prover.Keys
	verifying map[[2]string]*groth16.VerifyingKey
}

// verifyingKey reads a folder's key on first use only.
func (s *session) verifyingKey(folder prover.Folder) (*groth16.VerifyingKey, error) {
	place := [2]string{folder.Path, folder.Circuit}
	if key, found := s.verifying[place]; found {
		return key, nil
	}
	key, err := folder.LoadVerifying()
	if err != nil {
		return nil, err
	}
	if s.verifying == nil {
		s.verifying = map[[2]string]*groth16.VerifyingKey{}
	}
	s.verifying[place] = key
	return key, nil
}

var commands = map[string]func(*session, *request) (reply, error){
	"version":  version,
	"count":    count,
	"setup":    setup,
	"load":     load,
	"prove":    prove,
	"verify":   verify,
	"solidity": solidity,
	"calldata": calldata,
	"load-verifying": func(s *session, r *request) (reply, error) {
		_, err := s.verifyingKey(r.Keys)
		return reply{}, err
	},
	"start-1": func(_ *session, r *request) (reply, error) {
		return reply{}, ceremony.Start1(r.Size, r.Target)
	},
	"contribute-1": func(_ *session, r *request) (reply, error) {
		return reply{}, ceremony.Contribute1(r.Size, r.Phases[0], r.Target)
	},
	"contribute-2": func(_ *session, r *request) (reply, error) {
		return reply{}, ceremony.Contribute2(r.Phases[1], r.Target)
	},
	"verify-1": func(_ *session, r *request) (reply, error) {
		_, err := ceremony.Verify1(r.Size, r.Phases[0])
		return reply{}, err
	},
	"verify-2": verifyPhase2,
}

func version(*session, *request) (reply, error) {
	if info, found := debug.ReadBuildInfo(); found {
		for _, module := range info.Deps {
			if module.Path == "github.com/consensys/gnark" {
				return reply{"gnark": module.Version}, nil
			}
		}
	}
	return nil, errors.New("the build did not record gnark's version")
}

func count(_ *session, r *request) (reply, error) {
	system, err := program.Load(r.System)
	if err != nil {
		return nil, err
	}
	return reply{"constraints": system.GetNbConstraints(), "terms": len(system.CallData) / 2}, nil
}

func setup(_ *session, r *request) (reply, error) {
	system, err := program.Load(r.System)
	if err != nil {
		return nil, err
	}
	keys, err := prover.Setup(system)
	if err != nil {
		return nil, err
	}
	return reply{}, r.Keys.Save(keys)
}

func load(s *session, r *request) (reply, error) {
	keys, err := r.Keys.Load()
	if err == nil {
		s.keys = &keys
	}
	return reply{}, err
}

func prove(s *session, r *request) (reply, error) {
	if s.keys == nil {
		return nil, errors.New("no keys are loaded")
	}
	values, err := program.ReadValues(r.values)
	if err != nil {
		return nil, err
	}
	started := time.Now()
	proof, err := s.keys.Prove(values)
	if errors.Is(err, prover.ErrUnsatisfied) {
		return reply{"unsatisfied": true}, nil
	}
	return reply{"proof": proof, "seconds": time.Since(started).Seconds()}, err
}

func verify(s *session, r *request) (reply, error) {
	key, err := s.verifyingKey(r.Keys)
	if err != nil {
		return nil, err
	}
	publics, err := program.ReadValues(r.values)
	if err == nil {
		err = prover.Verify(key, r.Proof, publics)
	}
	if err != nil {
		return reply{"valid": false, "reason": err.Error()}, nil
	}
	return reply{"valid": true}, nil
}

func solidity(_ *session, r *request) (reply, error) {
	key, err := r.Keys.LoadVerifying()
	if err != nil {
		return nil, err
	}
	var source strings.Builder
	err = prover.WriteContract(&source, key, r.Members)
	return reply{"source": source.String()}, err
}

func calldata(_ *session, r *request) (reply, error) {
	publics, err := program.ReadValues(r.values)
	return reply{"calldata": prover.Calldata(r.Proof, publics)}, err
}

// verifyPhase2 checks both phases. It then writes the latest parameters to Target, if that is
// given, and the finished keys, if their folder is.
func verifyPhase2(_ *session, r *request) (reply, error) {
	system, err := program.Load(r.System)
	if err != nil {
		return nil, err
	}
	second, err := ceremony.Verify2(r.Size, r.Phases[0], r.Phases[1], system)
	if err == nil && r.Target != "" {
		err = second.Save(r.Target)
	}
	if err != nil || r.Keys.Path == "" {
		return reply{}, err
	}
	keys, err := second.Seal(r.Phases[1].Beacon)
	if err != nil {
		return nil, err
	}
	return reply{}, r.Keys.Save(keys)
}
