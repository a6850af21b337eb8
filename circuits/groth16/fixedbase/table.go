// Package fixedbase multiplies the generators of G1 and G2 by many scalars.
//
// A scalar is cut into windows of some bits, and a table has a row for every window with each of
// its values already multiplied. A product is then one entry from every row, added up, with no
// doubling. Like gnark-crypto's own multiplication, it does not run in constant time.
package fixedbase

import (
	curve "github.com/consensys/gnark-crypto/ecc/bn254"
	"github.com/consensys/gnark-crypto/ecc/bn254/fp"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	"github.com/consensys/gnark-crypto/parallel"
)

// widestWindow keeps a table within 67 MB in G1, and twice that in G2.
const widestWindow = 16

// Table holds rows[w][d] = d × 2^(w × width) × the generator.
type Table[F comparable, P affine[F]] struct {
	*group[F, P]
	width int
	rows  [][]P
}

// G1 makes the table that is quickest for about count products in G1.
func G1(count int) *Table[fp.Element, curve.G1Affine] { return newTable(&g1, bestWidth(count)) }

// G2 makes the table that is quickest for about count products in G2.
func G2(count int) *Table[curve.E2, curve.G2Affine] { return newTable(&g2, bestWidth(count)) }

func windows(width int) int { return (fr.Bits + width - 1) / width }

// bestWidth needs the fewest additions, those that fill the table included.
func bestWidth(count int) int {
	additions := func(width int) int { return windows(width) * (count + 1<<width) }
	best := 1
	for width := 2; width <= widestWindow; width++ {
		if additions(width) < additions(best) {
			best = width
		}
	}
	return best
}

func newTable[F comparable, P affine[F]](g *group[F, P], width int) *Table[F, P] {
	t := &Table[F, P]{g, width, make([][]P, windows(width))}
	doublings := make([]P, len(t.rows)*width)
	doublings[0] = g.generator
	for i := 1; i < len(doublings); i++ {
		g.add(&doublings[i], &doublings[i-1], &doublings[i-1])
	}
	parallel.Execute(len(t.rows), func(first, end int) {
		a := &adder[F, P]{group: g}
		for w := first; w < end; w++ {
			t.rows[w] = subsetSums(a, doublings[w*width:][:width])
		}
	})
	return t
}

// subsetSums has at index d the sum of the points whose bits are set in d.
func subsetSums[F comparable, P affine[F]](a *adder[F, P], points []P) []P {
	sums := make([]P, 1<<len(points))
	for bit, point := range points {
		without, with := sums[:1<<bit], sums[1<<bit:2<<bit]
		for i := range with {
			with[i] = point
		}
		for start := 0; start < len(with); start += batchSize {
			end := min(start+batchSize, len(with))
			a.addTo(with[start:end], without[start:end])
		}
	}
	return sums
}

// Times returns each scalar times the generator. It uses all cores.
func (t *Table[F, P]) Times(scalars ...fr.Element) []P {
	products := make([]P, len(scalars))
	parallel.ExecuteAligned(len(scalars), batchSize, func(first, last int) {
		a := &adder[F, P]{group: t.group}
		integers, entries := make([][fr.Limbs]uint64, batchSize), make([]P, batchSize)
		for start := first; start < last; start += batchSize {
			sums := products[start:min(start+batchSize, last)]
			for i := range sums {
				integers[i] = scalars[start+i].Bits()
				sums[i] = t.rows[0][window(&integers[i], 0, t.width)]
			}
			for w := 1; w < len(t.rows); w++ {
				for i := range sums {
					entries[i] = t.rows[w][window(&integers[i], w*t.width, t.width)]
				}
				a.addTo(sums, entries)
			}
		}
	})
	return products
}

// window returns width bits of a little-endian integer, from the bit at start upwards.
func window(limbs *[fr.Limbs]uint64, start, width int) uint64 {
	limb, shift := start/64, start%64
	bits := limbs[limb] >> shift
	if limb+1 < len(limbs) {
		bits |= limbs[limb+1] << (64 - shift)
	}
	return bits & (1<<width - 1)
}
