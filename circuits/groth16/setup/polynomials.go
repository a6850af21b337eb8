package setup

import (
	"math/big"
	"sync"

	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr/fft"
	"github.com/consensys/gnark-crypto/utils"
	"github.com/consensys/gnark/constraint"
	cs "github.com/consensys/gnark/constraint/bn254"
)

// vanishing is t(x) = xⁿ − 1, which is zero on the domain of size n and nowhere else.
func vanishing(x fr.Element, n uint64) fr.Element {
	one := fr.One()
	x.Exp(x, new(big.Int).SetUint64(n))
	return *x.Sub(&x, &one)
}

// powers returns first × ratioᵏ for k below count.
func powers(first, ratio fr.Element, count int) fr.Vector {
	all := make(fr.Vector, count)
	for k := range all {
		all[k] = first
		first.Mul(&first, &ratio)
	}
	return all
}

// lagrange returns Lⱼ(τ) = t(τ)/n ÷ (τ/ωʲ − 1) for j below count. Lⱼ is 1 at ωʲ, and 0 on the
// rest of the domain.
func lagrange(domain *fft.Domain, tau fr.Element, count int) fr.Vector {
	one, scale := fr.One(), vanishing(tau, domain.Cardinality)
	values := powers(tau, domain.GeneratorInv, count)
	for j := range values {
		values[j].Sub(&values[j], &one)
	}
	values = fr.BatchInvert(values)
	values.ScalarMul(values, scale.Mul(&scale, &domain.CardinalityInv))
	return values
}

// wirePolynomials returns uᵢ(τ), vᵢ(τ) and wᵢ(τ) for every wire i. At ωʲ, they are the wire's
// coefficients in the left factor, the right factor and the product of constraint j.
func wirePolynomials(system *cs.R1CS, domain *fft.Domain, tau fr.Element) (u, v, w fr.Vector) {
	basis := lagrange(domain, tau, system.GetNbConstraints())
	internal, secret, public := system.GetNbVariables()
	evaluate := func(side func(*constraint.R1C) constraint.LinearExpression) fr.Vector {
		sums := make(fr.Vector, public+secret+internal)
		constraints := system.GetR1CIterator()
		var product fr.Element
		for j := range basis {
			for _, term := range side(constraints.Next()) {
				product.Mul(&system.Coefficients[term.CID], &basis[j])
				sums[term.VID].Add(&sums[term.VID], &product)
			}
		}
		return sums
	}
	var sides sync.WaitGroup
	sides.Go(func() { u = evaluate(func(c *constraint.R1C) constraint.LinearExpression { return c.L }) })
	sides.Go(func() { v = evaluate(func(c *constraint.R1C) constraint.LinearExpression { return c.R }) })
	sides.Go(func() { w = evaluate(func(c *constraint.R1C) constraint.LinearExpression { return c.O }) })
	sides.Wait()
	return u, v, w
}

// quotientBasis returns τᵏ t(τ)/δ for k up to n − 2, the degree of the prover's quotient. They
// are in bit-reversed order, as gnark's FFT leaves its coefficients; k = n − 1 would stay last.
func quotientBasis(n uint64, s *secrets) fr.Vector {
	first := vanishing(s.tau, n)
	basis := powers(*first.Div(&first, &s.delta), s.tau, int(n))
	utils.BitReverse(basis)
	return basis[:n-1]
}
