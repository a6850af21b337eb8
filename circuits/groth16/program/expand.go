package program

import (
	"slices"

	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
)

type term struct {
	coefficient fr.Element
	wire        uint32
}

// cell is a wire, or an element of a linear step.
type cell struct {
	linear *step
	kept   *[]term // the expansion, for as long as more reads are to come
	wire   uint32
	reads  uint32
}

// expander writes cells as sums of wires on demand. A cell that is read once is never stored,
// so a convolution takes no memory beyond its place in the finished constraints.
type expander struct {
	cells []cell
	slots []uint32 // by wire: one more than its position among the terms being merged
}

var one = fr.One()

func newExpander(p *Program) *expander {
	e := &expander{cells: make([]cell, p.cells)}
	for _, s := range p.steps {
		for _, operand := range s.operands {
			for _, id := range operand {
				e.cells[id].reads++
			}
		}
		if s.kind != linear {
			continue
		}
		rowReads := make([]uint32, len(s.cells)/int(s.depth))
		for i, row := range s.cellRows {
			rowReads[row]++
			e.cells[s.first+uint32(i)].linear = s
		}
		for i, id := range s.cells {
			e.cells[id].reads += rowReads[i/int(s.depth)]
		}
	}
	return e
}

// expand appends factor × the cell to terms.
func (e *expander) expand(terms []term, id uint32, factor fr.Element) []term {
	c := &e.cells[id]
	switch {
	case id == zeroCell || factor.IsZero():
		return terms
	case c.linear == nil:
		return append(terms, term{factor, c.wire})
	case c.kept == nil && c.reads <= 1:
		return e.dot(terms, id, factor)
	case c.kept == nil:
		kept := slices.Clone(e.merge(e.dot(nil, id, one)))
		c.kept = &kept
	}
	for _, t := range *c.kept {
		t.coefficient.Mul(&t.coefficient, &factor)
		terms = append(terms, t)
	}
	if c.reads--; c.reads == 0 {
		c.kept = nil
	}
	return terms
}

func (e *expander) dot(terms []term, id uint32, factor fr.Element) []term {
	cells, weights := e.cells[id].linear.rows(id)
	var scaled fr.Element
	for k := range cells {
		terms = e.expand(terms, cells[k], *scaled.Mul(&weights[k], &factor))
	}
	return terms
}

// merge adds up, in place, the terms that share a wire, and drops those that cancel.
func (e *expander) merge(terms []term) []term {
	merged := terms[:0]
	for _, t := range terms {
		for int(t.wire) >= len(e.slots) {
			e.slots = append(e.slots, 0)
		}
		if slot := e.slots[t.wire]; slot != 0 {
			sum := &merged[slot-1].coefficient
			sum.Add(sum, &t.coefficient)
		} else {
			merged = append(merged, t)
			e.slots[t.wire] = uint32(len(merged))
		}
	}
	for i := range merged {
		e.slots[merged[i].wire] = 0
	}
	return slices.DeleteFunc(merged, func(t term) bool { return t.coefficient.IsZero() })
}
