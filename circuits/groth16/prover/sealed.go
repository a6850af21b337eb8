package prover

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
)

// A sealed file is one line of text (its name, a version and the circuit's digest), gnark's own
// serialization, and the CRC-32C of both. gnark trusts the lengths in what it reads and does not
// check the points of a dump, so the checksum is compared before gnark sees a byte.

const (
	sealVersion = 1
	bufferSize  = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Folder holds the keys of the circuit with the given digest.
type Folder struct{ Path, Circuit string }

func (f Folder) header(name string) string {
	return fmt.Sprintf("jst %s %d %s\n", name, sealVersion, f.Circuit)
}

func (f Folder) write(name string, body func(io.Writer) error) error {
	file, err := os.Create(filepath.Join(f.Path, name))
	if err != nil {
		return err
	}
	defer file.Close()
	checksum := crc32.New(castagnoli)
	buffer := bufio.NewWriterSize(io.MultiWriter(file, checksum), bufferSize)
	buffer.WriteString(f.header(name)) // an error stays with the buffer, and Flush returns it
	if err := body(buffer); err != nil {
		return err
	}
	if err := buffer.Flush(); err != nil {
		return err
	}
	if _, err := file.Write(checksum.Sum(nil)); err != nil {
		return err
	}
	return file.Sync()
}

func (f Folder) read(name string, body func(io.Reader) error) error {
	path := filepath.Join(f.Path, name)
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := checkSeal(file)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	content := bufio.NewReaderSize(io.NewSectionReader(file, 0, size), bufferSize)
	if line, _ := content.ReadSlice('\n'); string(line) != f.header(name) {
		return fmt.Errorf("%s belongs to another circuit", path)
	}
	if err := body(content); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// checkSeal returns the size of what the checksum covers.
func checkSeal(file *os.File) (int64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	size := max(info.Size()-crc32.Size, 0)
	checksum := crc32.New(castagnoli)
	if _, err := io.CopyBuffer(checksum, io.LimitReader(file, size), make([]byte, bufferSize)); err != nil {
		return 0, err
	}
	if stored, _ := io.ReadAll(io.LimitReader(file, crc32.Size)); !bytes.Equal(stored, checksum.Sum(nil)) {
		return 0, errors.New("the file is damaged or cut short")
	}
	return size, nil
}

func writer(object io.WriterTo) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := object.WriteTo(w)
		return err
	}
}

func reader(object io.ReaderFrom) func(io.Reader) error {
	return func(r io.Reader) error {
		_, err := object.ReadFrom(r)
		return err
	}
}
