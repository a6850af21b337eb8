// Command jst-prover is the part of jst that runs gnark. It has no interface for people.
//
// It reads requests from standard input, each a line of JSON followed by as many bytes as the
// line announces, and answers each with a line of JSON that repeats the request's id. It exits at
// once, whatever it is doing, when standard input closes or the process that started it is gone.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/consensys/gnark/logger"

	"jst/circuits/groth16/ceremony"
	"jst/circuits/groth16/prover"
)

// request holds the arguments of every command. Byte strings travel as base64.
type request struct {
	ID      string
	Command string
	Keys    prover.Folder
	System  string // the path of a program
	Target  string
	Proof   []byte
	Members string // Solidity
	Size    uint64
	Phases  [2]ceremony.Phase
	Bytes   uint64 // the length of the values that follow
	values  []byte
}

type reply map[string]any

func main() {
	logger.Disable()
	go endWithParent()
	requests := make(chan *request, 16)
	go receive(bufio.NewReader(os.Stdin), requests)
	replies := json.NewEncoder(os.Stdout)
	var s session
	for r := range requests {
		result, err := s.answer(r)
		if err != nil {
			result = reply{"error": err.Error()}
		}
		result["id"] = r.ID
		if replies.Encode(result) != nil {
			os.Exit(1)
		}
	}
}

// endWithParent is needed since forks of the parent may keep standard input open.
func endWithParent() {
	parent, err := strconv.Atoi(os.Getenv("JST_PARENT"))
	if err != nil || runtime.GOOS == "windows" {
		return
	}
	for os.Getppid() == parent {
		time.Sleep(50 * time.Millisecond)
	}
	os.Exit(0)
}

func receive(input *bufio.Reader, requests chan<- *request) {
	for {
		line, err := input.ReadBytes('\n')
		if err != nil {
			os.Exit(0)
		}
		r := new(request)
		if err = json.Unmarshal(line, r); err == nil {
			r.values = make([]byte, r.Bytes)
			_, err = io.ReadFull(input, r.values)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "bad request:", err)
			os.Exit(2)
		}
		requests <- r
	}
}

func (s *session) answer(r *request) (result reply, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("gnark stopped: %v", cause)
		}
	}()
	command, known := commands[r.Command]
	if !known {
		return nil, fmt.Errorf("unknown command %q", r.Command)
	}
	return command(s, r)
}
