package program

import (
	"slices"

	"github.com/consensys/gnark/constraint"
	cs "github.com/consensys/gnark/constraint/bn254"
	"github.com/consensys/gnark/constraint/solver"
	frontend "github.com/consensys/gnark/frontend/cs"
)

type expression = constraint.LinearExpression

const oneWire = 0

type builder struct {
	*expander
	system    *cs.R1CS
	blueprint constraint.BlueprintID
	published int
	scratch   []term
	operands  [3]expression // reused, since gnark copies the terms
}

// Build makes gnark's constraint system. Its witness is the public values, then the secrets in
// the order of their steps, then one uniformly random element that hides the commitment.
func (p *Program) Build() (*cs.R1CS, error) {
	b := builder{expander: newExpander(p), system: cs.NewR1CS(0)}
	b.blueprint = b.system.AddBlueprint(&constraint.BlueprintGenericR1C{})
	b.cells[oneCell].wire = uint32(b.system.AddPublicVariable("1"))
	if err := b.commit(b.declare(p)); err != nil {
		return nil, err
	}
	for _, s := range p.steps {
		if len(s.operands) > 0 {
			for i := range s.size {
				b.constrain(s, i)
			}
		}
	}
	return b.system, nil
}

// declare makes the wires of the witness. gnark numbers all public ones first.
func (b *builder) declare(p *Program) (publics, secrets []int) {
	for _, s := range p.steps {
		for i := uint32(0); s.kind == public && i < s.size; i++ {
			publics = append(publics, b.system.AddPublicVariable(""))
		}
	}
	for _, s := range p.steps {
		for i := uint32(0); s.kind == secret && i < s.size; i++ {
			wire := b.system.AddSecretVariable("")
			b.cells[s.first+i].wire = uint32(wire)
			secrets = append(secrets, wire)
		}
	}
	// A wire that is in no constraint has the neutral point as its base, and would hide nothing.
	mask := b.system.AddSecretVariable("mask")
	b.add(single(mask), single(oneWire), single(mask))
	return publics, append(secrets, mask)
}

// commit draws the challenge from the whole witness.
func (b *builder) commit(publics, secrets []int) error {
	inputs := []expression{{}} // the number of this commitment, which is 0
	for _, wires := range [][]int{publics, secrets} {
		for _, wire := range wires {
			inputs = append(inputs, single(wire))
		}
	}
	hint := frontend.Bsb22CommitmentComputePlaceholder
	challenge, err := b.system.AddSolverHint(hint, solver.GetHintID(hint), inputs, 1)
	if err != nil {
		return err
	}
	b.cells[challengeCell].wire = uint32(challenge[0])
	return b.system.AddCommitment(constraint.Groth16Commitment{
		PublicAndCommitmentCommitted: publics,
		NbPublicCommitted:            len(publics),
		PrivateCommitted:             secrets,
		CommitmentIndex:              challenge[0],
	})
}

// constrain adds the constraint of a step's element. gnark's solver finds the new wire from it.
func (b *builder) constrain(s *step, i uint32) {
	x := &b.operands
	for k, operand := range s.operands {
		x[k] = b.expression(x[k], operand[i])
	}
	switch s.kind {
	case product:
		b.add(x[0], x[1], b.newWire(s.first+i))
	case quotient:
		// Quotients are as wide as the field, and the right factor is paid for in G2 as well.
		b.add(b.newWire(s.first+i), x[1], x[0])
	case assert:
		b.add(x[0], x[1], x[2])
	case public:
		// Alone in a left factor, each public wire's polynomial is independent of all others.
		b.published++
		b.add(single(b.published), single(oneWire), x[0])
	case pin:
		wire := b.newWire(s.operands[0][i])[0].VID
		b.add(nil, nil, append(x[0], constraint.Term{CID: constraint.CoeffIdMinusOne, VID: wire}))
	}
}

func (b *builder) expression(room expression, id uint32) expression {
	b.scratch = b.merge(b.expand(b.scratch[:0], id, one))
	result := slices.Grow(room[:0], len(b.scratch))[:len(b.scratch)]
	for i, t := range b.scratch {
		var coefficient constraint.U64
		copy(coefficient[:], t.coefficient[:])
		result[i] = b.system.MakeTerm(coefficient, int(t.wire))
	}
	return result
}

func (b *builder) newWire(id uint32) expression {
	wire := b.system.AddInternalVariable()
	b.cells[id] = cell{wire: uint32(wire)}
	return single(wire)
}

func (b *builder) add(left, right, out expression) {
	// append grows a large slice by only a quarter, and would copy all terms many times over.
	if terms := b.system.CallData; cap(terms)-len(terms) < 4+2*(len(left)+len(right)+len(out)) {
		b.system.CallData = slices.Grow(terms, len(terms))
	}
	b.system.AddR1C(constraint.R1C{L: left, R: right, O: out}, b.blueprint)
}

func single(wire int) expression {
	return expression{{CID: constraint.CoeffIdOne, VID: uint32(wire)}}
}
