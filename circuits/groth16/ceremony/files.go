package ceremony

import (
	"bytes"
	"errors"
	"io"
	"os"

	"github.com/consensys/gnark/backend/groth16/bn254/mpcsetup"
)

func load[T any, S state[T]](path string) (S, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	parameters := S(new(T))
	if _, first := any(parameters).(*mpcsetup.Phase1); !lengthsFit(data, first) {
		return nil, errors.New("its lengths do not fit its size")
	}
	_, err = parameters.ReadFrom(bytes.NewReader(data))
	return parameters, err
}

func save(parameters io.WriterTo, path string) error {
	var buffer bytes.Buffer
	if _, err := parameters.WriteTo(&buffer); err != nil {
		return err
	}
	return os.WriteFile(path, buffer.Bytes(), 0o666)
}

// holds fails unless the file is, byte for byte, what save would write.
func holds(path string, parameters io.WriterTo) error {
	var want bytes.Buffer
	if _, err := parameters.WriteTo(&want); err != nil {
		return err
	}
	found, err := os.ReadFile(path)
	if err == nil && !bytes.Equal(found, want.Bytes()) {
		return errors.New("it differs from what the transcript gives")
	}
	return err
}
