package setup

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"io"
	"math/big"
	mathrand "math/rand/v2"
	"slices"
	"testing"

	curve "github.com/consensys/gnark-crypto/ecc/bn254"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
	"github.com/consensys/gnark-crypto/ecc/bn254/fr/fft"
	groth16 "github.com/consensys/gnark/backend/groth16/bn254"
	cs "github.com/consensys/gnark/constraint/bn254"

	"jst/circuits/groth16/program"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sample has steps of every kind, a secret in no constraint, and 6 + squarings constraints.
func sample(squarings uint32) *cs.R1CS {
	numbers := []uint32{
		1, 7 + squarings, // the version and the number of steps
		0, 3, // secrets in cells 3 to 5
		1, 1, 2, 2, 3, 4, 2, 8, 3, 0, 1<<32 - 1, 1<<32 - 1, 0, 0, // cell 6 = 3 × cell 3 − cell 4
		2, 1, 6, 6, // cell 7 is its square
		6, 1, 6, // pin cell 6
		3, 1, 7, 2, // cell 8 = cell 7 ÷ the challenge
		4, 1, 8, 2, 7, // assert so
		5, 1, 6, // publish cell 6
	}
	for i := range squarings {
		numbers = append(numbers, 2, 1, 8+i, 8+i)
	}
	data := must(binary.Append([]byte("jst-r1cs"), binary.LittleEndian, numbers))
	return must(must(program.Read(data, program.MaxCells)).Build())
}

func useRandomness(t *testing.T, source io.Reader) {
	system := rand.Reader
	t.Cleanup(func() { rand.Reader = system })
	rand.Reader = source
}

// gnarksKeys runs gnark's own setup on seeded randomness, and draws again to learn its secrets.
func gnarksKeys(t *testing.T, system *cs.R1CS) (pk groth16.ProvingKey, vk groth16.VerifyingKey, s secrets) {
	useRandomness(t, mathrand.NewChaCha8([32]byte{}))
	if err := groth16.Setup(system, &pk, &vk); err != nil {
		t.Fatal(err)
	}
	useRandomness(t, mathrand.NewChaCha8([32]byte{}))
	for _, secret := range []*fr.Element{&s.tau, &s.alpha, &s.beta, &s.gamma, &s.delta} {
		secret.MustSetRandom()
	}
	must(curve.RandomOnG2())
	one := big.NewInt(1)
	sigma := must(rand.Int(rand.Reader, new(big.Int).Sub(fr.Modulus(), one)))
	s.sigma.SetBigInt(sigma.Add(sigma, one))
	return pk, vk, s
}

func serialized(pk *groth16.ProvingKey, vk *groth16.VerifyingKey) []byte {
	var buffer bytes.Buffer
	must(0, pk.WriteDump(&buffer))
	must(vk.WriteTo(&buffer))
	return buffer.Bytes()
}

func TestTheSameSecretsGiveGnarksKeys(t *testing.T) {
	for _, constraints := range []uint32{6, 8, 9, 700} {
		system := sample(constraints - 6)
		wantProving, wantVerifying, s := gnarksKeys(t, system)
		// gnark takes any point of G2 for the commitment's key, and we take the generator.
		key := &wantVerifying.CommitmentKeys[0]
		_, _, _, key.G = curve.Generators()
		key.GSigmaNeg.ScalarMultiplicationBase(s.sigma.BigInt(new(big.Int))).Neg(&key.GSigmaNeg)

		pk, vk, err := keysFrom(system, fft.NewDomain(uint64(constraints)), &s)
		if err != nil || !bytes.Equal(serialized(pk, vk), serialized(&wantProving, &wantVerifying)) {
			t.Errorf("the keys for %d constraints differ; error %v", constraints, err)
		}
	}
}

func TestSecretsAreFreshAndDistinct(t *testing.T) {
	seen := map[fr.Element]bool{{}: true}
	for range 2 {
		s := must(drawSecrets(8))
		for _, secret := range []fr.Element{s.tau, s.alpha, s.beta, s.gamma, s.delta, s.sigma} {
			if seen[secret] {
				t.Fatal("a secret is zero, or came twice")
			}
			seen[secret] = true
		}
	}
}

func TestZerosAndPointsOfTheDomainAreDrawnAgain(t *testing.T) {
	zero, root, good := fr.Element{}, fft.NewDomain(8).Generator, fr.NewElement(5)
	draws := slices.Concat(fr.Vector{root}, slices.Repeat(fr.Vector{zero, good}, 6))
	useRandomness(t, bytes.NewReader(must(binary.Append(nil, binary.LittleEndian, draws))))
	if s := must(drawSecrets(8)); s != (secrets{good, good, good, good, good, good}) {
		t.Errorf("drew %v", s)
	}
	if _, err := drawSecrets(8); err == nil {
		t.Error("secrets were drawn without randomness")
	}
}
