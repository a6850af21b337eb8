package prover

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	groth16 "github.com/consensys/gnark/backend/groth16/bn254"
	"github.com/consensys/gnark/backend/solidity"
	"golang.org/x/crypto/sha3"
)

// WriteContract writes gnark's verifier contract, with further members at its end.
func WriteContract(w io.Writer, key *groth16.VerifyingKey, members string) error {
	return key.ExportSolidity(w,
		solidity.WithHashToFieldFunction(hashToField()),
		solidity.WithFunctions(strings.NewReader(members)))
}

// Calldata is the ABI encoding of a call to the contract's verifyProof.
func Calldata(proof []byte, publics fr.Vector) []byte {
	selector := sha3.NewLegacyKeccak256()
	fmt.Fprintf(selector, "verifyProof(bytes,uint256[%d])", len(publics))
	offset, length := fr.NewElement(uint64(fr.Bytes*(1+len(publics)))), fr.NewElement(ProofSize)
	data := selector.Sum(nil)[:4]
	for _, word := range slices.Concat(fr.Vector{offset}, publics, fr.Vector{length}) {
		data = append(data, word.Marshal()...)
	}
	return append(data, proof...)
}
