// Package program reads the flat constraint system that jst writes, and turns it into gnark's.
//
// A program is a list of steps over numbered cells. Cell 0 holds zero, cell 1 holds one and
// cell 2 the challenge; a step that defines cells takes the next free numbers. The challenge is a
// hash of every public value and of a hiding commitment to every secret. All other cells follow
// from those, so nothing is left to choose once the challenge is known.
package program

import "github.com/consensys/gnark-crypto/ecc/bn254/fr"

const (
	magic    = "jst-r1cs"
	version  = 1
	maxSteps = 1 << 21

	// MaxCells is far above what fits in memory once it is set up.
	MaxCells = 1 << 30
)

const (
	zeroCell = iota
	oneCell
	challengeCell
	firstFreeCell
)

type kind uint32

// Every kind but the first two costs one constraint for each element.
const (
	secret   kind = iota // defines values that the prover supplies
	linear               // defines dot products of a row of cells and a row of weights
	product              // defines a × b
	quotient             // defines a / b
	assert               // a × b = c
	public               // a equals the next public value
	pin                  // a becomes a wire of its own, so that later steps read one term
)

// arity is the number of operands, a to c, of each kind.
var arity = [...]int{secret: 0, linear: 0, product: 2, quotient: 2, assert: 3, public: 1, pin: 1}

type step struct {
	kind        kind
	first, size uint32
	operands    [][]uint32

	// Element i of a linear step is row cellRows[i] of cells times row weightRows[i] of weights.
	depth                uint32
	cells                []uint32
	weights              []fr.Element
	cellRows, weightRows []uint32
}

// Program is a list of steps whose indices have all been checked.
type Program struct {
	steps []*step
	cells uint32
}

func (s *step) defines() uint32 {
	if s.kind > quotient {
		return 0
	}
	return s.size
}

// rows returns the cells and weights whose dot product is the given cell of a linear step.
func (s *step) rows(cell uint32) ([]uint32, []fr.Element) {
	i := cell - s.first
	return s.cells[s.cellRows[i]*s.depth:][:s.depth], s.weights[s.weightRows[i]*s.depth:][:s.depth]
}
