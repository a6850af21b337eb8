package prover

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"sync"
)

// A sealed file is one line of text (its name, a version and the circuit's digest), gnark's own
// serialization, and the CRC-32C of both. gnark trusts the lengths in what it reads and does not
// check the points of a dump, so the checksum is compared before gnark sees a byte.

const (
	sealVersion = 1
	bufferSize  = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Folder holds the keys of the circuit with the given digest. Where a file's name has one of the
// Copies, that is read in its place.
type Folder struct {
	Path, Circuit string
	Copies        map[string]Copy
}

// Copy is a part of a file that the parent holds: an inherited Descriptor, or on Windows a Path.
type Copy struct {
	Path        string
	Descriptor  uintptr
	Start, Size int64
}

// inherited keeps the files of descriptors, which the collector would otherwise close.
var inherited sync.Map

// with calls use on the bytes of a file.
func (f Folder) with(name string, use func(*io.SectionReader) error) error {
	part, copied := f.Copies[name]
	if copied && part.Path == "" {
		open := sync.OnceValue(func() *os.File { return os.NewFile(part.Descriptor, name) })
		file, _ := inherited.LoadOrStore(part.Descriptor, open)
		return use(io.NewSectionReader(file.(func() *os.File)(), part.Start, part.Size))
	}
	file, err := os.Open(cmp.Or(part.Path, filepath.Join(f.Path, name)))
	if err != nil {
		return err
	}
	defer file.Close()
	if !copied {
		if part.Size, err = file.Seek(0, io.SeekEnd); err != nil {
			return err
		}
	}
	return use(io.NewSectionReader(file, part.Start, part.Size))
}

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
	return f.with(name, func(file *io.SectionReader) error {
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
	})
}

// checkSeal returns the size of what the checksum covers.
func checkSeal(file *io.SectionReader) (int64, error) {
	size := max(file.Size()-crc32.Size, 0)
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
