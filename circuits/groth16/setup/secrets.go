package setup

import (
	"github.com/consensys/gnark-crypto/ecc/bn254/fr"
)

// secrets are the trapdoor: whoever knows them can forge proofs.
type secrets struct{ tau, alpha, beta, gamma, delta, sigma fr.Element }

// drawSecrets takes each from the system's randomness. None is zero, and τ is no point of the domain.
func drawSecrets(domainSize uint64) (s secrets, err error) {
	for _, secret := range []*fr.Element{&s.tau, &s.alpha, &s.beta, &s.gamma, &s.delta, &s.sigma} {
		for secret.IsZero() || secret == &s.tau && vanishing(s.tau, domainSize) == (fr.Element{}) {
			if _, err := secret.SetRandom(); err != nil {
				return secrets{}, err
			}
		}
	}
	return s, nil
}
