package signing

import (
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestAKeyFileWithAPassphrase(t *testing.T) {
	for _, kind := range []string{"ed25519", "ecdsa -m PEM"} {
		path := filepath.Join(t.TempDir(), "key")
		args := append([]string{"-q", "-a", "1", "-N", "right", "-C", "name", "-f", path, "-t"}, strings.Fields(kind)...)
		if out, err := exec.CommandContext(t.Context(), "ssh-keygen", args...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		openWith := func(passphrase string) (Key, error) {
			ask := func(context.Context, string) ([]byte, error) { return []byte(passphrase), nil }
			return Open(t.Context(), path, Access{AskPassphrase: ask})
		}
		if key, err := openWith("right"); err != nil || key.Private == nil || key.Public.Name != "name" {
			t.Errorf("%s: got %+v (error %v), want the key with its name", kind, key, err)
		}
		for _, wrong := range []string{"wrong", ""} {
			if _, err := openWith(wrong); err == nil || !strings.Contains(err.Error(), "the passphrase is wrong") {
				t.Errorf("%s with %q: got %v, want the passphrase to be wrong", kind, wrong, err)
			}
		}
	}
}
