// Package keys makes signing keys for tests.
package keys

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// Key is a pair of Ed25519 keys. Its methods panic, since only a broken test can make them fail.
type Key struct {
	signature.Signer
	Private ssh.Signer
	// File is the text of its private key file.
	File string
}

// New makes a key from its name, so that every process has the same one.
func New(name string) Key {
	seed := sha256.Sum256([]byte(name))
	private := ed25519.NewKeyFromSeed(seed[:])
	signer, err := ssh.NewSignerFromKey(private)
	check(err)
	block, err := ssh.MarshalPrivateKey(private, name)
	check(err)
	return Key{
		Signer:  signature.Signer{Key: signer.PublicKey(), Name: name},
		Private: signer,
		File:    string(pem.EncodeToMemory(block)),
	}
}

// Sign signs a text now.
func (k Key) Sign(text string) string { return k.SignWith(text, signature.Claims{Signed: time.Now()}) }

// SignWith signs a text with some claims.
func (k Key) SignWith(text string, claims signature.Claims) string {
	signed, err := signature.Sign(text, claims, k.Private)
	check(err)
	return signed
}

// Policy returns a policy that has the key as its only signer.
func (k Key) Policy() string {
	return fmt.Sprintf("apiVersion: nodeboot/v1\nkind: Policy\nsigners: [%q]\n", k.String())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
