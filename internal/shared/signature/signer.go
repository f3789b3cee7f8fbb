package signature

import (
	"crypto/rsa"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

const minRSABits = 2048

var keyTypes = []string{
	ssh.KeyAlgoED25519, ssh.KeyAlgoSKED25519, ssh.KeyAlgoRSA,
	ssh.KeyAlgoECDSA256, ssh.KeyAlgoECDSA384, ssh.KeyAlgoECDSA521, ssh.KeyAlgoSKECDSA256,
}

// Signer is a public key that may sign.
type Signer struct {
	Key ssh.PublicKey
	// Name is the key's comment. It may be empty.
	Name string
}

// ParseSigner reads one public key as a .pub file has it. Its errors quote nothing, since it may be a private key.
func ParseSigner(line string) (Signer, error) {
	line = strings.TrimSpace(line)
	key, comment, options, _, err := ssh.ParseAuthorizedKey([]byte(line))
	switch {
	case strings.Contains(line, "PRIVATE KEY"):
		return Signer{}, errors.New("is a private key: give the line of its .pub file")
	case strings.ContainsAny(line, "\r\n"):
		return Signer{}, errors.New("has several lines: give each key an entry of its own")
	case err != nil:
		return Signer{}, errors.New("is not a public key, such as ssh-ed25519 AAAA... NAME")
	case len(options) > 0:
		return Signer{}, errors.New("must start with the type of the key: options and principals have no effect here")
	}
	return Signer{Key: key, Name: comment}, CheckKey(key)
}

// CheckKey refuses weak keys, and certificates, whose limits would not be enforced.
func CheckKey(key ssh.PublicKey) error {
	if !slices.Contains(keyTypes, key.Type()) {
		return fmt.Errorf("is of the type %s: use a plain key of Ed25519, ECDSA or RSA", key.Type())
	}
	if plain, ok := key.(ssh.CryptoPublicKey); ok {
		if rsaKey, ok := plain.CryptoPublicKey().(*rsa.PublicKey); ok && rsaKey.N.BitLen() < minRSABits {
			return fmt.Errorf("is an RSA key of %d bits, and %d are needed", rsaKey.N.BitLen(), minRSABits)
		}
	}
	return nil
}

// Fingerprint is as ssh-keygen -l prints it.
func (s Signer) Fingerprint() string { return ssh.FingerprintSHA256(s.Key) }

// String returns the line of a .pub file.
func (s Signer) String() string {
	return strings.TrimSpace(strings.TrimSpace(string(ssh.MarshalAuthorizedKey(s.Key))) + " " + s.Name)
}
