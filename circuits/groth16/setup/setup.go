// Package setup makes the keys for gnark's Groth16 prover and verifier, with one commitment.
//
// Why the keys are right. Write [x]₁ and [x]₂ for x times the generators. Wire i has the value aᵢ
// and the polynomials uᵢ, vᵢ and wᵢ, so that the constraints hold just when
// Σaᵢuᵢ · Σaᵢvᵢ − Σaᵢwᵢ = h·t for a polynomial h, where t vanishes on the domain. With
// kᵢ = βuᵢ(τ) + αvᵢ(τ) + wᵢ(τ), the keys are these points of Groth's reference string
// (https://eprint.iacr.org/2016/260, section 3.2), or linear combinations of its powers of τ:
//
//	[α]₁ [β]₁ [δ]₁ [β]₂ [γ]₂ [δ]₂
//	[uᵢ(τ)]₁ [vᵢ(τ)]₁ [vᵢ(τ)]₂   for every wire, less those that are zero
//	[τᵏt(τ)/δ]₁                  for k up to the degree of h
//	[kᵢ/γ]₁                      for the public wires, the challenge and the committed wires
//	[kᵢ/δ]₁                      for all other wires
//
// The verifier checks A·B = αβ + (P + D)γ + Cδ in the exponent, where it sums P itself from the
// public values and the challenge, and D is the prover's commitment. An honest proof passes, since
// both sides expand to the identity above. By Groth's theorem, a proof that passes shows a witness
// whose wires over γ have the values in P + D, provided that no wire is given over both γ and δ:
// [sortWires] puts each in one list.
//
// It remains to keep D away from the public wires (https://eprint.iacr.org/2022/1072). The keys add
// [σkᵢ/γ]₁ for the committed wires alone, and [−σ]₂. The verifier demands σD, which one can
// only make from those points, by knowing an opening of D over the committed wires.
//
// The six secrets are independent and uniform. They never leave the process, which ends with the
// setup. Given the same secrets, gnark's own setup makes the same points; a test shows it.
package setup

import (
	"errors"

	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr/fft"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr/pedersen"
	groth16 "github.com/consensys/gnark/backend/groth16/bn254"
	"github.com/consensys/gnark/constraint"
	cs "github.com/consensys/gnark/constraint/bn254"

	"jst/circuits/groth16/fixedbase"
)

// Keys draws secrets, makes the keys from them, and forgets them.
func Keys(system *cs.R1CS) (*groth16.ProvingKey, *groth16.VerifyingKey, error) {
	domain := fft.NewDomain(uint64(system.GetNbConstraints()))
	s, err := drawSecrets(domain.Cardinality)
	if err != nil {
		return nil, nil, err
	}
	return keysFrom(system, domain, &s)
}

func keysFrom(system *cs.R1CS, domain *fft.Domain, s *secrets) (*groth16.ProvingKey, *groth16.VerifyingKey, error) {
	commitments, _ := system.CommitmentInfo.(constraint.Groth16Commitments)
	if len(commitments) != 1 {
		return nil, nil, errors.New("the constraint system must have one commitment")
	}
	pk, vk := &groth16.ProvingKey{Domain: *domain}, new(groth16.VerifyingKey)
	u, v, w := wirePolynomials(system, domain, s.tau)
	public, committed, private := sortWires(combine(u, v, w, s), system.GetNbPublicVariables(), &commitments[0])
	public.ScalarMul(public, new(fr.Element).Inverse(&s.gamma))
	committed.ScalarMul(committed, new(fr.Element).Inverse(&s.gamma))
	private.ScalarMul(private, new(fr.Element).Inverse(&s.delta))
	u, pk.InfinityA, pk.NbInfinityA = dropZeros(u)
	v, pk.InfinityB, pk.NbInfinityB = dropZeros(v)

	g2 := fixedbase.G2(len(v))
	pk.G2.B = g2.Times(v...)
	in2 := g2.Times(s.beta, s.gamma, s.delta, fr.One(), *new(fr.Element).Neg(&s.sigma))
	pk.G2.Beta, pk.G2.Delta = in2[0], in2[2]
	vk.G2.Beta, vk.G2.Gamma, vk.G2.Delta = in2[0], in2[1], in2[2]
	vk.CommitmentKeys = []pedersen.VerifyingKey{{G: in2[3], GSigmaNeg: in2[4]}}
	vk.PublicAndCommitmentCommitted = [][]int{commitments[0].PublicAndCommitmentCommitted}

	g1 := fixedbase.G1(len(u) + len(v) + len(w) + len(committed) + int(domain.Cardinality))
	in1 := g1.Times(s.alpha, s.beta, s.delta)
	pk.G1.Alpha, pk.G1.Beta, pk.G1.Delta = in1[0], in1[1], in1[2]
	vk.G1.Alpha, vk.G1.Beta, vk.G1.Delta = in1[0], in1[1], in1[2]
	pk.G1.A, pk.G1.B = g1.Times(u...), g1.Times(v...)
	pk.G1.Z = g1.Times(quotientBasis(domain.Cardinality, s)...)
	pk.G1.K, vk.G1.K = g1.Times(private...), g1.Times(public...)
	basis := g1.Times(committed...)
	committed.ScalarMul(committed, &s.sigma)
	pk.CommitmentKeys = []pedersen.ProvingKey{{Basis: basis, BasisExpSigma: g1.Times(committed...)}}
	return pk, vk, vk.Precompute()
}

// combine returns βuᵢ + αvᵢ + wᵢ, in the place of w.
func combine(u, v, w fr.Vector, s *secrets) fr.Vector {
	var term fr.Element
	for i := range w {
		w[i].Add(&w[i], term.Mul(&s.beta, &u[i]))
		w[i].Add(&w[i], term.Mul(&s.alpha, &v[i]))
	}
	return w
}

// sortWires deals out a value for each wire, in order. The challenge counts as public.
func sortWires(values fr.Vector, publics int, c *constraint.Groth16Commitment) (public, committed, private fr.Vector) {
	isCommitted := make([]bool, len(values))
	for _, wire := range c.PrivateCommitted {
		isCommitted[wire] = true
	}
	for wire, value := range values {
		switch {
		case wire < publics || wire == c.CommitmentIndex:
			public = append(public, value)
		case isCommitted[wire]:
			committed = append(committed, value)
		default:
			private = append(private, value)
		}
	}
	return public, committed, private
}

// dropZeros removes zeros in place, and says where they were and how many.
func dropZeros(values fr.Vector) (kept fr.Vector, wasZero []bool, zeros uint64) {
	kept, wasZero = values[:0], make([]bool, len(values))
	for i, value := range values {
		if wasZero[i] = value.IsZero(); !wasZero[i] {
			kept = append(kept, value)
		}
	}
	return kept, wasZero, uint64(len(values) - len(kept))
}
