package ceremony

import (
	"encoding/binary"

	curve "github.com/consensys/gnark-crypto/ecc/bn254"
)

const (
	g1 = curve.SizeOfG1AffineCompressed
	g2 = curve.SizeOfG2AffineCompressed
)

// lengthsFit finds the lengths in a contribution, and tells whether the data can hold what they
// announce. gnark allocates for them before it reads on.
func lengthsFit(data []byte, firstPhase bool) bool {
	w := walker{data: data, ok: true}
	if firstPhase {
		for range 3 { // the proofs for τ, α and β
			w.points(1, g1)
			w.points(1, g2)
		}
		powers := w.number(8)
		return w.ok && powers >= 2 && powers <= uint64(len(data))/g2
	}
	commitments := w.number(2)
	w.points(1, g1)           // δ
	w.points(w.number(4), g1) // the private wires
	w.points(w.number(4), g1) // the quotient's powers
	w.points(1, g2)           // δ
	w.points(w.number(4), g1) // the committed wires
	return w.ok && commitments == 1
}

type walker struct {
	data []byte
	ok   bool
}

func (w *walker) number(size int) uint64 {
	if w.ok = w.ok && len(w.data) >= size; !w.ok {
		return 0
	}
	var padded [8]byte
	copy(padded[8-size:], w.data)
	w.data = w.data[size:]
	return binary.BigEndian.Uint64(padded[:])
}

// points skips compressed points. gnark would read one without that flag as twice as long.
func (w *walker) points(count uint64, size int) {
	for ; count > 0 && w.ok; count-- {
		if w.ok = len(w.data) >= size && w.data[0]>>6 != 0; w.ok {
			w.data = w.data[size:]
		}
	}
}
