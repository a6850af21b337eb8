package fixedbase

// batchSize is the number of additions that share an inversion. An adder stays in the L2 cache.
const batchSize = 512

// adder is one goroutine's room for a batch of additions.
type adder[F comparable, P affine[F]] struct {
	*group[F, P]
	x1, y1, x2, y2, run, slope, scratch [batchSize]F
	chord                               [batchSize]bool
}

// addTo adds addends[i] to sums[i], for up to batchSize points.
//
// The line through two points with different x has the slope s = (y₂ − y₁)/(x₂ − x₁), and their
// sum is x₃ = s² − x₁ − x₂, y₃ = s(x₁ − x₃) − y₁. Any other pair (with infinity, equal or opposite)
// is left to gnark-crypto. Its place in the batch gets a stand-in, whose result is dropped.
func (a *adder[F, P]) addTo(sums, addends []P) {
	var infinity P
	n := len(sums)
	for i := range n {
		p, q := coordinates[F](sums[i]), coordinates[F](addends[i])
		a.chord[i] = p.X != q.X && sums[i] != infinity && addends[i] != infinity
		if !a.chord[i] {
			a.add(&sums[i], &sums[i], &addends[i])
			p, q = coordinates[F](infinity), coordinates[F](a.generator)
		}
		a.x1[i], a.y1[i], a.x2[i], a.y2[i] = p.X, p.Y, q.X, q.Y
	}
	x1, y1, x2, y2, run, slope := a.x1[:n], a.y1[:n], a.x2[:n], a.y2[:n], a.run[:n], a.slope[:n]
	a.sub(run, x2, x1)
	a.invert(slope, run, a.scratch[:n])
	rise := y2
	a.sub(rise, y2, y1)
	a.mul(slope, slope, rise)

	x3, y3 := run, rise
	a.mul(x3, slope, slope)
	a.sub(x3, x3, x1)
	a.sub(x3, x3, x2)
	a.sub(y3, x1, x3)
	a.mul(y3, y3, slope)
	a.sub(y3, y3, y1)
	for i := range n {
		if a.chord[i] {
			sums[i] = P{x3[i], y3[i]}
		}
	}
}
