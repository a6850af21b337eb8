package program

import (
	"fmt"
	"os"

	cs "github.com/consensys/gnark/constraint/bn254"
)

// Load reads a program file and builds it.
func Load(path string) (*cs.R1CS, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p, err := Read(data, MaxCells)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return p.Build()
}
