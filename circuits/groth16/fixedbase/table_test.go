package fixedbase

import (
	"math/big"
	"testing"

	curve "github.com/consensys/gnark-crypto/ecc/bn254"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
)

func times1(k *big.Int) curve.G1Affine { return *new(curve.G1Affine).ScalarMultiplicationBase(k) }
func times2(k *big.Int) curve.G2Affine { return *new(curve.G2Affine).ScalarMultiplicationBase(k) }

// scalars has 0, 1, r − 1, every power of two with its neighbours, and more than two batches.
func scalars() []fr.Element {
	one := fr.One()
	all := []fr.Element{{}, one, *new(fr.Element).Neg(&one)}
	power, mixed := one, fr.NewElement(7)
	for range fr.Bits {
		var below, above fr.Element
		all = append(all, power, *below.Sub(&power, &one), *above.Add(&power, &one))
		power.Double(&power)
	}
	for len(all) < 2*batchSize+37 {
		all = append(all, *mixed.Square(&mixed))
	}
	return all
}

func checkProducts[F comparable, P affine[F]](t *testing.T, g *group[F, P], times func(*big.Int) P) {
	all := scalars()
	want := make([]P, len(all))
	for i := range all {
		want[i] = times(all[i].BigInt(new(big.Int)))
	}
	for _, width := range []int{1, 3, 8, 11, widestWindow} {
		table := newTable(g, width)
		for _, count := range []int{0, 1, 3, batchSize, len(all)} {
			got := table.Times(all[:count]...)
			for i := range count {
				if got[i] != want[i] {
					t.Fatalf("width %d, %d scalars: wrong product for %s", width, count, &all[i])
				}
			}
		}
	}
}

func TestProductsAreGnarkCryptos(t *testing.T) {
	checkProducts(t, &g1, times1)
	checkProducts(t, &g2, times2)
}

// One batch holds every pair of −3 to 3 times the generator: infinite, equal, opposite and others.
func checkSums[F comparable, P affine[F]](t *testing.T, g *group[F, P], times func(*big.Int) P) {
	var sums, addends, want []P
	for i := int64(-3); i <= 3; i++ {
		for j := int64(-3); j <= 3; j++ {
			sums = append(sums, times(big.NewInt(i)))
			addends = append(addends, times(big.NewInt(j)))
			want = append(want, times(big.NewInt(i+j)))
		}
	}
	(&adder[F, P]{group: g}).addTo(sums, addends)
	for i := range want {
		if sums[i] != want[i] {
			t.Errorf("wrong sum of %d and %d", i/7-3, i%7-3)
		}
	}
}

func TestSumsOfEqualOppositeAndInfinitePoints(t *testing.T) {
	checkSums(t, &g1, times1)
	checkSums(t, &g2, times2)
}
