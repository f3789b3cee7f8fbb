package signing

import (
	"context"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/kms/types"
	"golang.org/x/crypto/ssh"

	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

const (
	kmsPrefix  = "awskms:"
	kmsTimeout = 30 * time.Second
)

// kmsAlgorithms has KMS's names for those of SSH.
var kmsAlgorithms = map[string]types.SigningAlgorithmSpec{
	ssh.KeyAlgoED25519:   types.SigningAlgorithmSpecEd25519Sha512,
	ssh.KeyAlgoECDSA256:  types.SigningAlgorithmSpecEcdsaSha256,
	ssh.KeyAlgoECDSA384:  types.SigningAlgorithmSpecEcdsaSha384,
	ssh.KeyAlgoECDSA521:  types.SigningAlgorithmSpecEcdsaSha512,
	ssh.KeyAlgoRSASHA512: types.SigningAlgorithmSpecRsassaPkcs1V15Sha512,
}

// IsKMS reports whether a name is that of a key in AWS KMS.
func IsKMS(name string) bool { return strings.HasPrefix(name, kmsPrefix) }

// kmsKey implements ssh.AlgorithmSigner, whose methods take no context.
type kmsKey struct {
	public ssh.PublicKey
	sign   func(message []byte, algorithm types.SigningAlgorithmSpec) ([]byte, error)
}

// openKMS takes a key id, an alias/NAME, or the ARN of either. An ARN names the region.
func openKMS(ctx context.Context, name string, access Access) (Key, error) {
	id := strings.TrimLeft(strings.TrimPrefix(name, kmsPrefix), "/") // cosign writes awskms:///ID
	if id == "" {
		return Key{}, errors.New("write awskms:KEY-ID, awskms:alias/NAME or awskms:ARN")
	}
	settings, err := access.AWS(ctx)
	if err != nil {
		return Key{}, err
	}
	if parsed, err := arn.Parse(id); err == nil {
		settings.Region = parsed.Region
	}
	if settings.Region == "" {
		return Key{}, errors.New("no region is set: give --region, or the key's ARN")
	}
	client := kms.NewFromConfig(settings)
	asking, cancel := context.WithTimeout(ctx, kmsTimeout)
	defer cancel()
	found, err := client.GetPublicKey(asking, &kms.GetPublicKeyInput{KeyId: &id})
	if err != nil {
		return Key{}, err
	}
	public, err := publicKeyOf(found)
	if err != nil {
		return Key{}, err
	}
	sign := func(message []byte, algorithm types.SigningAlgorithmSpec) ([]byte, error) {
		ctx, cancel := context.WithTimeout(ctx, kmsTimeout)
		defer cancel()
		// The message has only a hash of the document, so it is far below KMS's limit of 4 KB.
		signed, err := client.Sign(ctx, &kms.SignInput{
			KeyId:            found.KeyId, // an alias may come to name another key
			Message:          message,
			MessageType:      types.MessageTypeRaw,
			SigningAlgorithm: algorithm,
		})
		if err != nil {
			return nil, err
		}
		return signed.Signature, nil
	}
	return Key{Public: signature.Signer{Key: public, Name: name}, Private: kmsKey{public, sign}}, nil
}

func publicKeyOf(found *kms.GetPublicKeyOutput) (ssh.PublicKey, error) {
	if found.KeyUsage != types.KeyUsageTypeSignVerify {
		return nil, fmt.Errorf("it is for %s: make one with --key-usage SIGN_VERIFY", found.KeyUsage)
	}
	unusable := errors.New("OpenSSH has no keys of its kind: make one with --key-spec ECC_NIST_P256")
	parsed, err := x509.ParsePKIXPublicKey(found.PublicKey)
	if err != nil {
		return nil, unusable
	}
	public, err := ssh.NewPublicKey(parsed)
	if err != nil {
		return nil, unusable
	}
	return public, aboutIt(signature.CheckKey(public))
}

func (k kmsKey) PublicKey() ssh.PublicKey { return k.public }

func (k kmsKey) Sign(random io.Reader, message []byte) (*ssh.Signature, error) {
	return k.SignWithAlgorithm(random, message, k.public.Type())
}

func (k kmsKey) SignWithAlgorithm(_ io.Reader, message []byte, algorithm string) (*ssh.Signature, error) {
	inKMS, isKnown := kmsAlgorithms[algorithm]
	if !isKnown {
		return nil, fmt.Errorf("KMS does not sign with %s", algorithm)
	}
	blob, err := k.sign(message, inKMS)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(algorithm, "ecdsa-") { // KMS writes its two numbers in DER, and SSH in its own format
		var numbers struct{ R, S *big.Int }
		if _, err := asn1.Unmarshal(blob, &numbers); err != nil {
			return nil, fmt.Errorf("the signature from KMS: %w", err)
		}
		blob = ssh.Marshal(numbers)
	}
	return &ssh.Signature{Format: algorithm, Blob: blob}, nil
}
