// Package signature writes and checks the block of comment lines that signs a document:
//
//	# nodeboot-signed: TIME
//	# nodeboot-expires: TIME
//	# nodeboot-for: URL
//	# -----BEGIN SSH SIGNATURE-----
//	# ...
//	# -----END SSH SIGNATURE-----
//
// The signature is OpenSSH's SSHSIG, over all text before the armour. Texts have LF line ends and no BOM.
package signature

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"
)

// Namespace keeps a signature that a key has made for git or for a file from counting here.
const Namespace = "nodeboot"

const (
	commentMark = "# "
	beginLine   = commentMark + "-----BEGIN SSH SIGNATURE-----"
	endLine     = commentMark + "-----END SSH SIGNATURE-----"
	// maxArmour is over twice what the largest RSA key needs.
	maxArmour = 16 << 10
)

// The errors of Verify. Each reads on from the name of a document.
var (
	ErrUnsigned = errors.New("is not signed")
	ErrChanged  = errors.New("has changed since it was signed")
	ErrDamaged  = errors.New("has a damaged signature")
)

// UnknownKeyError says that a text names a key that is not among the signers. Nothing else has been checked.
type UnknownKeyError struct{ Fingerprint string }

func (e UnknownKeyError) Error() string { return "is signed by the unknown key " + e.Fingerprint }

// Verified is a text whose signature is good.
type Verified struct {
	// Body is the text before the claims.
	Body string
	Claims
	Signer Signer
}

// Sign returns a text with a signature, in place of any that it had.
func Sign(text string, claims Claims, key ssh.Signer) (string, error) {
	covered := Strip(text)
	if !strings.HasSuffix(covered, "\n") {
		covered += "\n"
	}
	lines, err := claims.lines()
	if err != nil {
		return "", err
	}
	covered += lines
	made, err := sshsig.Sign(strings.NewReader(covered), key, sshsig.HashSHA512, Namespace)
	if err != nil {
		return "", err
	}
	var signed strings.Builder
	signed.WriteString(covered)
	for line := range strings.Lines(string(sshsig.Armor(made))) {
		signed.WriteString(commentMark + line)
	}
	// An agent or a key service may answer with something else than was asked for.
	if _, err := Verify(signed.String(), []Signer{{Key: key.PublicKey()}}); err != nil {
		return "", fmt.Errorf("the result %w", err)
	}
	return signed.String(), nil
}

// Verify checks that one of the signers has signed exactly this text. It does not judge the claims.
func Verify(text string, signers []Signer) (Verified, error) {
	covered, armour, rest, found := cutArmour(text)
	if !found {
		return Verified{}, ErrUnsigned
	}
	parsed, err := parseArmour(armour)
	if err != nil {
		return Verified{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	fingerprint := ssh.FingerprintSHA256(parsed.PublicKey)
	i := slices.IndexFunc(signers, func(s Signer) bool { return s.Fingerprint() == fingerprint })
	switch {
	case i < 0:
		return Verified{}, UnknownKeyError{fingerprint}
	case parsed.Namespace != Namespace:
		return Verified{}, fmt.Errorf("%w: its namespace is %.40q, and not %s", ErrDamaged, parsed.Namespace, Namespace)
	case !isBlank(rest):
		return Verified{}, fmt.Errorf("%w: text follows the signature", ErrChanged)
	}
	if sshsig.Verify(strings.NewReader(covered), parsed, signers[i].Key, parsed.HashAlgorithm, Namespace) != nil {
		return Verified{}, ErrChanged
	}
	body, lines := cutClaims(covered)
	claims, err := parseClaims(lines)
	if err != nil {
		return Verified{}, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return Verified{Body: body, Claims: claims, Signer: signers[i]}, nil
}

// CheckIntact is Verify with the key that the text itself names. It finds a mistake, and no forgery.
func CheckIntact(text string) error {
	_, armour, _, _ := cutArmour(text)
	var signers []Signer
	if parsed, err := parseArmour(armour); err == nil {
		signers = append(signers, Signer{Key: parsed.PublicKey})
	}
	_, err := Verify(text, signers)
	return err
}

// Has reports whether a text has a signature, good or not.
func Has(text string) bool {
	_, _, _, found := cutArmour(text)
	return found
}

// Ends reports whether a signature is the end of a text, as against one that a script quotes.
func Ends(text string) bool {
	_, _, rest, found := cutArmour(text)
	return found && isBlank(rest)
}

// Strip returns a text without its signature and claims. What follows them stays.
func Strip(text string) string {
	covered, _, rest, found := cutArmour(text)
	if !found {
		return text
	}
	body, _ := cutClaims(covered)
	if isBlank(rest) {
		return body
	}
	return body + rest
}

// Unverified returns what a text claims, for a decision that needs no trust. It is zero if there is nothing to read.
func Unverified(text string) Claims {
	covered, _, _, _ := cutArmour(text)
	_, lines := cutClaims(covered)
	claims, _ := parseClaims(lines)
	return claims
}

// cutArmour finds the last armour that is not indented. One that is cut short ends with its comment lines.
func cutArmour(text string) (covered, armour, rest string, found bool) {
	start := strings.LastIndex(text, "\n"+beginLine) + 1
	if start == 0 {
		return "", "", "", false
	}
	end := start
	for line := range strings.Lines(text[start:]) {
		if !strings.HasPrefix(line, commentMark) {
			break
		}
		end += len(line)
		if strings.TrimSpace(line) == endLine {
			break
		}
	}
	return text[:start], text[start:end], text[end:], true
}

func parseArmour(armour string) (*sshsig.Signature, error) {
	if len(armour) > maxArmour {
		return nil, errors.New("it is too long")
	}
	if !strings.HasSuffix(strings.TrimSpace(armour), "\n"+endLine) {
		return nil, errors.New("it is cut short")
	}
	bare := strings.ReplaceAll("\n"+armour, "\n"+commentMark, "\n")
	parsed, err := sshsig.Unarmor([]byte(bare))
	if err != nil || !isOnlyBase64(armour) {
		return nil, errors.New("it is not as ssh-keygen -Y sign writes it") // the library's error quotes the input
	}
	return parsed, nil
}

// isOnlyBase64 is stricter than PEM, which allows headers. Nothing signs those, and YAML could read one as a key.
func isOnlyBase64(armour string) bool {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
	for line := range strings.Lines(armour) {
		line = strings.TrimRight(line, blanks)
		if line != beginLine && line != endLine && strings.Trim(strings.TrimPrefix(line, commentMark), alphabet) != "" {
			return false
		}
	}
	return true
}

// blanks leaves out those of Unicode, some of which YAML takes for text.
const blanks = " \t\n"

func isBlank(text string) bool { return strings.Trim(text, blanks) == "" }
