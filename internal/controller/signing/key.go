// Package signing signs documents with a key file, a key in the ssh-agent, or a key of AWS KMS.
package signing

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/crypto/ssh"

	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// Access is what opening a key may need.
type Access struct {
	AWS func(context.Context) (aws.Config, error)
	// AgentSocket is the value of SSH_AUTH_SOCK.
	AgentSocket string
	// AskPassphrase is for a key file that has one, and whose key is not in the agent.
	AskPassphrase func(ctx context.Context, path string) ([]byte, error)
}

// Key can sign.
type Key struct {
	Public  signature.Signer
	Private ssh.Signer
}

// Open returns a key by its name: the path of a private or a public key file, or awskms:ID.
// ctx also bounds each later use of the key.
func Open(ctx context.Context, name string, access Access) (Key, error) {
	key, err := open(ctx, name, access)
	return key, naming(name, err)
}

func open(ctx context.Context, name string, access Access) (Key, error) {
	if IsKMS(name) {
		return openKMS(ctx, name, access)
	}
	file, err := readKeyFile(name)
	if err != nil || file.Private != nil {
		return file.Key, err
	}
	file.Private, err = inAgent(ctx, access.AgentSocket, file.Public)
	if err != nil && file.encrypted != nil {
		file.Private, err = file.decrypt(ctx, access)
	}
	return file.Key, err
}

// PublicKey returns the public half of a key. It needs no passphrase and no agent.
func PublicKey(ctx context.Context, name string, access Access) (signature.Signer, error) {
	if IsKMS(name) {
		key, err := openKMS(ctx, name, access)
		return key.Public, naming(name, err)
	}
	file, err := readKeyFile(name)
	return file.Public, naming(name, err)
}

// naming says which key an error is about, unless the name is a key's own text.
func naming(name string, err error) error {
	switch {
	case err == nil:
		return nil
	case strings.ContainsAny(name, "\r\n") || strings.Contains(name, "PRIVATE KEY"):
		return errors.New("a key is named by the path of its file, and not by its text")
	}
	return fmt.Errorf("the key %s: %w", name, err)
}

// keyFile has no Private if it is a public key, or has a passphrase.
type keyFile struct {
	Key
	path      string
	encrypted []byte
}

func readKeyFile(path string) (keyFile, error) {
	file := keyFile{path: path}
	data, err := os.ReadFile(path)
	if err != nil {
		return file, errors.Unwrap(err) // without the path
	}
	if !strings.Contains(string(data), "PRIVATE KEY") {
		file.Public, err = signature.ParseSigner(string(data))
		return file, aboutIt(err)
	}
	file.Private, err = ssh.ParsePrivateKey(data)
	locked, isLocked := errors.AsType[*ssh.PassphraseMissingError](err)
	beside, noneBeside := publicBeside(path)
	switch {
	case err == nil:
		file.Public.Key = file.Private.PublicKey()
	case isLocked && locked.PublicKey != nil:
		file.Public.Key = locked.PublicKey
	case noneBeside == nil: // an older format with a passphrase, or the handle of a hardware key
		file.Public.Key = beside.Key
	default:
		return file, errors.New("it is no private key that can be read here: give its .pub file, and use the ssh-agent")
	}
	if isLocked {
		file.encrypted = data
	}
	if noneBeside == nil && beside.Fingerprint() == file.Public.Fingerprint() {
		file.Public.Name = beside.Name
	}
	return file, aboutIt(signature.CheckKey(file.Public.Key))
}

func publicBeside(path string) (signature.Signer, error) {
	line, err := os.ReadFile(path + ".pub")
	if err != nil {
		return signature.Signer{}, err
	}
	return signature.ParseSigner(string(line))
}

// aboutIt gives a subject to an error of package signature.
func aboutIt(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("it %w", err)
}

func (f keyFile) decrypt(ctx context.Context, access Access) (ssh.Signer, error) {
	passphrase, err := access.AskPassphrase(ctx, f.path)
	if err != nil {
		return nil, fmt.Errorf("it has a passphrase, and %w. Put it into the ssh-agent: ssh-add %s", err, f.path)
	}
	private, err := ssh.ParsePrivateKeyWithPassphrase(f.encrypted, passphrase)
	switch {
	case errors.Is(err, x509.IncorrectPasswordError) || len(passphrase) == 0:
		return nil, errors.New("the passphrase is wrong")
	case err != nil:
		return nil, err
	case ssh.FingerprintSHA256(private.PublicKey()) != f.Public.Fingerprint():
		return nil, fmt.Errorf("%s.pub is of another key", f.path)
	}
	return private, nil
}
