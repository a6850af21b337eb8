package fixedbase

import (
	curve "github.com/consensys/gnark-crypto/ecc/bn254"
	"github.com/consensys/gnark-crypto/ecc/bn254/fp"
)

// affine is a point of G1 or G2, with coordinates in F. Its zero value is the point at infinity.
type affine[F comparable] interface{ ~struct{ X, Y F } }

// coordinates opens an affine point: Go gives no access to the fields of a type parameter.
type coordinates[F comparable] struct{ X, Y F }

// group is what we take from gnark-crypto for G1 or G2. sub and mul work element by element, and
// their result may be one of their operands.
type group[F comparable, P affine[F]] struct {
	generator P
	add       func(result, a, b *P) *P
	inverse   func(result, a *F) *F
	sub, mul  func(result, a, b []F)
}

var _, _, generator1, generator2 = curve.Generators()

var g1 = group[fp.Element, curve.G1Affine]{
	generator: generator1,
	add:       (*curve.G1Affine).Add,
	inverse:   (*fp.Element).Inverse,
	sub:       func(result, a, b []fp.Element) { (*fp.Vector)(&result).Sub(a, b) },
	mul:       func(result, a, b []fp.Element) { (*fp.Vector)(&result).Mul(a, b) },
}

var g2 = group[curve.E2, curve.G2Affine]{
	generator: generator2,
	add:       (*curve.G2Affine).Add,
	inverse:   (*curve.E2).Inverse,
	sub: func(result, a, b []curve.E2) {
		for i := range result {
			result[i].Sub(&a[i], &b[i])
		}
	},
	mul: func(result, a, b []curve.E2) {
		for i := range result {
			result[i].Mul(&a[i], &b[i])
		}
	},
}

// invert sets result to the inverses of values, none of which is zero. 1/a = b/(ab) and
// 1/b = a/(ab) halve the problem, so a power of two takes one inversion. scratch is as long.
func (g *group[F, P]) invert(result, values, scratch []F) {
	if len(values)%2 == 1 {
		g.inverse(&result[len(values)-1], &values[len(values)-1])
	}
	half := len(values) / 2
	if half == 0 {
		return
	}
	a, b, products, inverses := values[:half], values[half:2*half], result[:half], scratch[:half]
	g.mul(products, a, b)
	g.invert(inverses, products, scratch[half:])
	g.mul(result[:half], inverses, b)
	g.mul(result[half:2*half], inverses, a)
}
