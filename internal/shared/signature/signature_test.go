package signature_test

import (
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"

	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/testing/keys"
)

const (
	body       = "apiVersion: nodeboot/v1\nenv: {A: b}\n"
	signedLine = "# nodeboot-signed: 2030-01-31T12:00:00Z\n"
)

var (
	release  = keys.New("release")
	stranger = keys.New("stranger")
	signers  = []signature.Signer{keys.New("other").Signer, release.Signer}
	noon     = time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)
)

// signRaw signs any text, as a person with ssh-keygen could.
func signRaw(t *testing.T, covered, namespace string) string {
	t.Helper()
	made, err := sshsig.Sign(strings.NewReader(covered), release.Private, sshsig.HashSHA256, namespace)
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(sshsig.Armor(made))) {
		covered += "# " + line
	}
	return covered
}

func TestVerifyReturnsTheBodyTheClaimsAndTheSigner(t *testing.T) {
	claims := signature.Claims{Signed: noon.Add(time.Millisecond), Expires: noon.Add(time.Hour), For: "s3://b/k"}
	got, err := signature.Verify(release.SignWith(body, claims)+"\n \n", signers)
	if err != nil || got.Body != body || got.Claims != claims || got.Signer.Name != "release" {
		t.Errorf("got %+v (error %v), want the body with %+v, by release", got, err, claims)
	}
}

func TestVerifyRefuses(t *testing.T) {
	good := release.SignWith(body, signature.Claims{Signed: noon})
	armour := regexp.MustCompile(`(?s)# -----BEGIN.*`).FindString(good)
	for name, c := range map[string]struct{ text, want string }{
		"no signature":         {body, "is not signed"},
		"only claims":          {body + signedLine, "is not signed"},
		"an indented one":      {strings.ReplaceAll(good, "\n#", "\n  #"), "is not signed"},
		"another key":          {stranger.Sign(body), "unknown key " + stranger.Fingerprint()},
		"another one appended": {stranger.Sign(good + "# "), "unknown key"},
		"a changed body":       {strings.Replace(good, "A: b", "A: c", 1), "has changed"},
		"a changed time":       {strings.Replace(good, "2030", "2031", 1), "has changed"},
		"text above":           {"env: {B: c}\n---\n" + good, "has changed"},
		"a key below":          {good + "timeout: 1s\n", "text follows"},
		"a comment below":      {good + "# hello\n", "text follows"},
		"a document below":     {good + "---\n" + body, "text follows"},
		"a key in the armour":  {strings.Replace(good, "# -----END", "a: b\n# -----END", 1), "cut short"},
		"a header of PEM":      {strings.Replace(good, "# U1NI", "# A: b\u2028env: {}\n# U1NI", 1), "not as ssh-keygen"},
		"a wide blank below":   {good + "\u00a0\n", "text follows"},
		"a cut armour":         {good[:len(good)-40], "cut short"},
		"a huge armour":        {strings.Replace(good, "# -----END", strings.Repeat("# A\n", 9000)+"# -----END", 1), "long"},
		"no base64":            {strings.Replace(good, "# U1NI", "# ****", 1), "not as ssh-keygen"},
		"a copied armour":      {"env: {}\n" + signedLine + armour, "has changed"},
		"git's namespace":      {signRaw(t, body+signedLine, "git"), `namespace is "git"`},
		"no time":              {signRaw(t, body, "nodeboot"), "nodeboot-signed: TIME"},
		"a bad time":           {signRaw(t, body+"# nodeboot-signed: today\n", "nodeboot"), "needs a time"},
		"a zero expiry": {
			signRaw(t, body+signedLine+"# nodeboot-expires: 0001-01-01T00:00:00Z\n", "nodeboot"), "needs a time",
		},
		"two times":        {signRaw(t, body+signedLine+signedLine, "nodeboot"), "once"},
		"an empty source":  {signRaw(t, body+signedLine+"# nodeboot-for:\n", "nodeboot"), "with a value"},
		"an unknown claim": {signRaw(t, body+signedLine+"# nodeboot-region: eu\n", "nodeboot"), "not known"},
	} {
		got, err := signature.Verify(c.text, signers)
		if err == nil || !strings.Contains(err.Error(), c.want) || got.Body != "" {
			t.Errorf("%s: got %q with the error %v, want nothing with %q", name, got.Body, err, c.want)
		}
	}
}

func TestSignReplacesAnEarlierSignature(t *testing.T) {
	first := stranger.SignWith(body, signature.Claims{Signed: noon, For: "s3://b/k"})
	got, err := signature.Verify(release.Sign(first+"timeout: 1s"), signers)
	if want := body + "timeout: 1s\n"; err != nil || got.Body != want || got.For != "" {
		t.Errorf("got %+v (error %v), want %q for any source", got, err, want)
	}
}

func TestASourceCannotAddAClaimOrAKey(t *testing.T) {
	claims := signature.Claims{Signed: noon, For: "s3://b/k\ntimeout: 1s"}
	if text, err := signature.Sign(body, claims, release.Private); err == nil {
		t.Errorf("got %q, want an error", text)
	}
}

func TestIsFor(t *testing.T) {
	for _, c := range []struct {
		claim, source string
		want          bool
	}{
		{"", "s3://b/k", true},
		{"s3://b/k", "s3://b/k", true},
		{"s3://b/k", "s3://b/k?versionId=1", true},
		{"s3://b/k", "s3://b/k2", false},
		{"s3://b/k", "user-data", false},
		{"https://h/c", "https://u:$(secret.a)@h/c?token=a", true},
		{"https://h/c@d", "https://h/c@d", true},
		{"https://d", "https://h/c@d", false},
		{"https://d/c", "https://h?@d/c", false},
		{"https://h/c?pool=a", "https://h/c?pool=a", true},
		{"https://h/c?pool=a", "https://h/c?pool=b", false},
	} {
		if got := (signature.Claims{For: c.claim}).IsFor(c.source); got != c.want {
			t.Errorf("for %q from %q: got %v, want %v", c.claim, c.source, got, c.want)
		}
	}
}

func TestParseSignerRefuses(t *testing.T) {
	small, err := rsa.GenerateKey(rand.Reader, 1024)
	if err != nil {
		t.Fatal(err)
	}
	weak, _ := ssh.NewPublicKey(&small.PublicKey)
	certificate := &ssh.Certificate{Key: release.Key, CertType: ssh.UserCert, ValidPrincipals: []string{"a"}}
	if err := certificate.SignCert(rand.Reader, stranger.Private); err != nil {
		t.Fatal(err)
	}
	line := release.String()
	for text, want := range map[string]string{
		"":                                     "not a public key",
		line[:40]:                              "not a public key",
		release.File:                           "private key",
		line + "\n" + line:                     "several lines",
		"cert-authority " + line:               "options",
		string(ssh.MarshalAuthorizedKey(weak)): "1024 bits",
		string(ssh.MarshalAuthorizedKey(certificate)): "plain key",
	} {
		if _, err := signature.ParseSigner(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got the error %v, want %q", text, err, want)
		}
	}
}

// FuzzSignature signs one text, so whatever verifies must say what that says.
func FuzzSignature(f *testing.F) {
	claims := signature.Claims{Signed: noon, Expires: noon.Add(time.Hour), For: "s3://b/k"}
	good := release.SignWith(body, claims)
	for _, seed := range []string{good, good + "---\n" + body, body + signedLine, good + good, good[:len(good)-60]} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := signature.Verify(text, signers)
		if err == nil && (got.Body != body || got.Claims != claims) {
			t.Errorf("got %+v, which was never signed", got)
		}
		if signature.Has(text) == errors.Is(err, signature.ErrUnsigned) {
			t.Errorf("Has is %v, and Verify says: %v", signature.Has(text), err)
		}
		if stripped := signature.Strip(text); len(stripped) > len(text) || err == nil && stripped != body {
			t.Errorf("Strip gives %q", stripped)
		}
		if err == nil && signature.Unverified(text) != claims {
			t.Errorf("Unverified gives %+v, want %+v", signature.Unverified(text), claims)
		}
	})
}
