package prover

import (
	"slices"

	curve "github.com/consensys/gnark-crypto/ecc/bn254"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	"github.com/consensys/gnark-crypto/parallel"
	groth16 "github.com/consensys/gnark/backend/groth16/bn254"
	"github.com/consensys/gnark/constraint"
	cs "github.com/consensys/gnark/constraint/bn254"
)

// grouping makes a proof cheaper where wires have equal values, as lookups of equal rows have
// equal quotients. Since aP + aQ = a(P + Q), the first such wire can take the sum of their points,
// and the others none. gnark then computes the very same proof with fewer multiplications.
//
// The values are known only once gnark has solved them. So this is an instruction for its solver,
// the last one, which rewrites a copy of the key before the prover goes on to read it.
type grouping struct {
	system *cs.R1CS
	key    *groth16.ProvingKey
}

// grouped returns copies of the system and the proving key, for one proof.
func (k Keys) grouped() (*cs.R1CS, *groth16.ProvingKey) {
	system, key := *k.System, *k.Proving
	system.Blueprints = slices.Clip(system.Blueprints)
	system.Instructions = slices.Clip(system.Instructions)
	system.Levels = slices.Clip(system.Levels)
	system.AddInstruction(system.AddBlueprint(&grouping{k.System, &key}), nil)
	return &system, &key
}

// The instruction has no data, constraints or wires of its own.

func (*grouping) CalldataSize() int                    { return 0 }
func (*grouping) NbConstraints() int                   { return 0 }
func (*grouping) NbOutputs(constraint.Instruction) int { return 0 }

// UpdateInstructionTree asks for a level after all others.
func (g *grouping) UpdateInstructionTree(constraint.Instruction, constraint.InstructionTree) constraint.Level {
	return constraint.Level(len(g.system.Levels))
}

// Solve groups the wires that follow the challenge. Their points are the last of A, and all of K.
func (g *grouping) Solve(solver constraint.Solver[constraint.U64], _ constraint.Instruction) error {
	key := g.key
	first := len(key.InfinityA) - len(key.G1.K)
	groups := equalValues(len(key.G1.K), func(i int) fr.Element {
		limbs := solver.GetValue(constraint.CoeffIdOne, uint32(first+i))
		if key.InfinityA[first+i] { // no quotient, since those are left factors
			return fr.Element{}
		}
		return fr.Element(limbs[:fr.Limbs])
	})
	placeInA, place := make([]int, len(key.G1.K)), len(key.G1.A)
	for i := len(placeInA) - 1; i >= 0; i-- {
		if !key.InfinityA[first+i] {
			place--
			placeInA[i] = place
		}
	}
	key.G1.A = summed(key.G1.A, groups, func(i int) int { return placeInA[i] })
	key.G1.K = summed(key.G1.K, groups, func(i int) int { return i })
	return nil
}

// equalValues lists the indices that share each value. Small values cost little, and are left out.
func equalValues(count int, value func(int) fr.Element) (groups [][]int) {
	byValue := make(map[fr.Element][]int, count/4)
	for i := range count {
		if v := value(i); !v.IsUint64() {
			byValue[v] = append(byValue[v], i)
		}
	}
	for _, group := range byValue {
		if len(group) > 1 {
			groups = append(groups, group)
		}
	}
	return groups
}

// summed copies the points, with each group's sum in its first place and infinity in its others.
func summed(points []curve.G1Affine, groups [][]int, place func(int) int) []curve.G1Affine {
	points = slices.Clone(points)
	sums := make([]curve.G1Jac, len(groups))
	parallel.Execute(len(groups), func(start, end int) {
		for g := start; g < end; g++ {
			for _, i := range groups[g] {
				sums[g].AddMixed(&points[place(i)])
				points[place(i)].SetInfinity()
			}
		}
	})
	for g, sum := range curve.BatchJacobianToAffineG1(sums) {
		points[place(groups[g][0])] = sum
	}
	return points
}
