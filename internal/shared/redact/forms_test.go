package redact

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// The forms come from the real bash.
func TestASecretIsHiddenHoweverBashPrintsIt(t *testing.T) {
	const marker = "CANARY"
	secrets := []string{`it's-CANARY`, `a"b\c$d CANARY`, "tab\tCANARY", "größe-CANARY", "a\nb\nCANARY", `'CANARY'`}
	for _, secret := range secrets {
		var r Redactor
		r.Add(secret)
		for _, script := range []string{
			`set -x; : "$S"`,
			`set -x; A=$S; bash -xc ': "$0"' "$(printf %q "$A")"`,
			`printf '%q\n' "$S"; declare -p S; echo "${S@Q}"`,
			`echo "$S" | sed 's/$/\r/'`,
			`echo "$S" | grep --color=always -e R -e ^`,
		} {
			for _, locale := range []string{"C", "C.UTF-8"} {
				cmd := exec.CommandContext(t.Context(), "bash", "-c", script)
				cmd.Env = []string{"S=" + secret, "LC_ALL=" + locale, "PATH=" + os.Getenv("PATH")}
				printed, err := cmd.CombinedOutput()
				if err != nil || !strings.Contains(printable.Text(string(printed)), marker) {
					t.Fatalf("%s: got %q and %v", script, printed, err)
				}
				if got := printable.Text(r.String(string(printed))); strings.Contains(got, marker) {
					t.Errorf("%s in %s: got %q", script, locale, got)
				}
			}
		}
	}
}

func TestASecretIsHiddenInOtherEncodings(t *testing.T) {
	var r Redactor
	r.Add("p<ä/😀\"-CANARY")
	for _, text := range []string{
		`p\u003cä/😀\"-CANARY`,
		`p<\u00e4\/\ud83d\ude00\"-CANARY`,
		`p<ä/😀\\\"-CANARY`,
		"p<ä/😀\"-\x1b[1;31mCAN\x1b(B\x1b[mARY",
		"p<ä/😀\"-\x1b]0;title\aCANARY",
		base64.StdEncoding.EncodeToString([]byte("p<ä/😀\"-CANARY")),
	} {
		if got := r.String("(" + text + ")"); got != "(REDACTED)" {
			t.Errorf("%q: got %q", text, got)
		}
	}
	if got := r.String("\x1b]0;p<ä/😀\"-CANARY\a"); got != "\x1b]0;REDACTED\a" {
		t.Errorf("within a title: got %q", got)
	}
}

func TestTheFieldsOfAJSONSecretAreHidden(t *testing.T) {
	var r Redactor
	r.AddStored(`{"engine": "postgres", "port": 5432, "pw": "1234", "on": "yes",
		"other": {"list": ["long-enough"], "nested": "{\"apiKey\": \"from-a-string\"}"}}`)
	const want = "postgres 5432 REDACTED yes REDACTED REDACTED"
	if got := r.String("postgres 5432 1234 yes long-enough from-a-string"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if !r.HoldsStored("key=from-a-string") || r.HoldsStored("postgres 1234 long-enough") {
		t.Error("want only a long credential to count as stored")
	}
}

// BenchmarkOutput passes a build's output through a Writer, with PEM keys of 50 lines as the secrets.
func BenchmarkOutput(b *testing.B) {
	output := bytes.Repeat([]byte("gcc -O2 -DNAME=\"nvidia\" -c kernel/nv-pci.c -o kernel/nv-pci.o ---- 42%\n"), 450)
	for _, keys := range []int{0, 1, 10, 100} {
		b.Run(fmt.Sprint(keys, "-keys"), func(b *testing.B) {
			var r Redactor
			for range keys {
				key := make([]byte, 2400)
				_, _ = rand.Read(key)
				r.Add(string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
			}
			w := r.Writer(io.Discard)
			b.SetBytes(int64(len(output)))
			for b.Loop() {
				_, _ = w.Write(output)
			}
		})
	}
}
