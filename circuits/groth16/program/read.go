package program

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
)

// reader consumes little-endian data. After its first failure it yields only zeros and nil.
// It never allocates more than a small multiple of the bytes that are really there.
type reader struct {
	data []byte
	err  error
}

func (r *reader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *reader) take(count, width uint32) []byte {
	size := uint64(count) * uint64(width)
	if size > uint64(len(r.data)) {
		r.fail("the data ends too early")
	}
	if r.err != nil {
		return nil
	}
	taken := r.data[:size]
	r.data = r.data[size:]
	return taken
}

func (r *reader) number() uint32 {
	if raw := r.take(1, 4); raw != nil {
		return binary.LittleEndian.Uint32(raw)
	}
	return 0
}

// indices reads count numbers, each below limit.
func (r *reader) indices(count, limit uint32) []uint32 {
	raw := r.take(count, 4)
	indices := make([]uint32, len(raw)/4)
	for i := range indices {
		if indices[i] = binary.LittleEndian.Uint32(raw[4*i:]); indices[i] >= limit {
			r.fail("index %d is not below %d", indices[i], limit)
			return nil
		}
	}
	return indices
}

// values reads a count, a width, and that many int64 (8) or canonical field elements (32).
func (r *reader) values() []fr.Element {
	count, width := r.number(), r.number()
	if width != 8 && width != fr.Bytes {
		r.fail("values cannot be %d bytes wide", width)
		return nil
	}
	raw := r.take(count, width)
	values := make([]fr.Element, len(raw)/int(width))
	for i := range values {
		var err error
		if item := raw[i*int(width):]; width == 8 {
			values[i] = fromInt64(int64(binary.LittleEndian.Uint64(item)))
		} else if values[i], err = fr.LittleEndian.Element((*[fr.Bytes]byte)(item)); err != nil {
			r.fail("a value is not below the field's modulus")
			return nil
		}
	}
	return values
}

func fromInt64(value int64) (element fr.Element) {
	if value >= 0 {
		return fr.NewElement(uint64(value))
	}
	return *element.Neg(element.SetUint64(-uint64(value)))
}

// ReadValues decodes arrays of values that lie end to end, and joins them.
func ReadValues(data []byte) (fr.Vector, error) {
	r := reader{data: data}
	var all fr.Vector
	for len(r.data) > 0 && r.err == nil {
		all = append(all, r.values()...)
	}
	return all, r.err
}

// Read decodes a whole program, and refuses one that defines more than maxCells cells.
func Read(data []byte, maxCells uint32) (*Program, error) {
	r := reader{data: data}
	if string(r.take(uint32(len(magic)), 1)) != magic {
		return nil, errors.New("this is not a constraint system of jst")
	}
	if found := r.number(); found != version {
		return nil, fmt.Errorf("the constraint system has version %d, not %d", found, version)
	}
	count := r.number()
	if count > maxSteps {
		return nil, fmt.Errorf("the constraint system has more than %d steps", maxSteps)
	}
	p := &Program{cells: firstFreeCell}
	for ; count > 0 && r.err == nil; count-- {
		s := r.step(p.cells)
		if uint64(p.cells)+uint64(s.defines()) > uint64(maxCells) {
			r.fail("the constraint system has more than %d cells", maxCells)
		}
		p.steps = append(p.steps, s)
		p.cells += s.defines()
	}
	if len(r.data) > 0 {
		r.fail("data follows the last step")
	}
	if r.err != nil {
		return nil, r.err
	}
	return p, nil
}

// step reads one step, which may name only the cells below first.
func (r *reader) step(first uint32) *step {
	s := &step{kind: kind(r.number()), size: r.number(), first: first}
	if s.kind >= kind(len(arity)) {
		r.fail("unknown kind of step %d", s.kind)
		return s
	}
	for range arity[s.kind] {
		s.operands = append(s.operands, r.indices(s.size, first))
	}
	if s.kind == linear {
		s.depth = r.number()
		s.cells = r.indices(r.number(), first)
		s.weights = r.values()
		cells, weights := uint32(len(s.cells)), uint32(len(s.weights))
		if s.depth == 0 || cells%s.depth != 0 || weights%s.depth != 0 {
			r.fail("a linear step's arrays do not fit its depth")
			return s
		}
		s.cellRows = r.indices(s.size, cells/s.depth)
		s.weightRows = r.indices(s.size, weights/s.depth)
	}
	return s
}
