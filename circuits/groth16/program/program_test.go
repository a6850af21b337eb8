package program

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	"github.com/consensys/gnark/constraint"
)

const testCells = 1 << 12

func encode(steps ...[]uint32) []byte {
	numbers := slices.Concat(append([][]uint32{{version, uint32(len(steps))}}, steps...)...)
	data, _ := binary.Append([]byte(magic), binary.LittleEndian, numbers)
	return data
}

// sample has a step of every kind. Each starts with its kind and its size.
var sample = [][]uint32{
	{uint32(secret), 2}, // cells 3 and 4
	// Cell 5 = 3 × cell 3 − cell 4: depth, cells, weights (count, width, two int64), rows.
	{uint32(linear), 1, 2, 2, 3, 4, 2, 8, 3, 0, 1<<32 - 1, 1<<32 - 1, 0, 0},
	{uint32(product), 1, 5, 5},
	{uint32(pin), 1, 5},
	{uint32(quotient), 1, 6, challengeCell},
	{uint32(assert), 1, 7, challengeCell, 6},
	{uint32(public), 1, 5},
}

func TestEverySecretAndPublicValueIsCommitted(t *testing.T) {
	p, err := Read(encode(sample...), testCells)
	if err != nil {
		t.Fatal(err)
	}
	system, err := p.Build()
	if err != nil {
		t.Fatal(err)
	}
	if got := system.GetNbConstraints(); got != 6 {
		t.Errorf("%d constraints, want one for each of five steps and one for the mask", got)
	}
	commitments := system.CommitmentInfo.(constraint.Groth16Commitments)
	if len(commitments) != 1 ||
		!slices.Equal(commitments[0].PublicAndCommitmentCommitted, []int{1}) ||
		!slices.Equal(commitments[0].PrivateCommitted, []int{2, 3, 4}) {
		t.Errorf("commitments are %+v", commitments)
	}
}

func TestMalformedProgramsAreRefused(t *testing.T) {
	whole := encode(sample...)
	for want, data := range map[string][]byte{
		"not a constraint system": []byte("jst-r2cs"),
		"version":                 append([]byte(magic), 2, 0, 0, 0),
		"follows":                 append(slices.Clone(whole), 0),
		"unknown kind":            encode([]uint32{7, 0}),
		"not below 3":             encode([]uint32{uint32(product), 1, 3, 1}),
		"cells":                   encode([]uint32{uint32(secret), 1<<32 - 1}),
		"too early":               encode([]uint32{uint32(assert), 1<<32 - 1}),
		"depth":                   encode([]uint32{uint32(linear), 0, 0, 0, 0, 8}),
		"wide":                    encode([]uint32{uint32(linear), 0, 1, 0, 0, 4}),
	} {
		if _, err := Read(data, testCells); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for length := range whole {
		if _, err := Read(whole[:length], testCells); err == nil {
			t.Errorf("the first %d bytes passed for a program", length)
		}
	}
}

func TestValuesAreSignedOrCanonical(t *testing.T) {
	lowest := []byte{1, 0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80}
	values, err := ReadValues(lowest)
	half := fr.NewElement(1 << 63)
	if err != nil || !half.Add(&half, &values[0]).IsZero() {
		t.Errorf("-2^63 was read as %v, %v", values, err)
	}
	if _, err := ReadValues(append([]byte{1, 0, 0, 0, 32, 0, 0, 0}, bytes.Repeat([]byte{255}, 32)...)); err == nil {
		t.Error("a value above the modulus was accepted")
	}
}

// Whatever Read accepts must build, into one constraint for each element that costs one.
func FuzzRead(f *testing.F) {
	for count := range sample {
		f.Add(encode(sample[:count+1]...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := Read(data, testCells)
		if err != nil {
			return
		}
		want := 1
		for _, s := range p.steps {
			if s.kind > linear {
				want += int(s.size)
			}
		}
		if system, err := p.Build(); err != nil || system.GetNbConstraints() != want {
			t.Fatalf("want %d constraints; error %v", want, err)
		}
	})
}
