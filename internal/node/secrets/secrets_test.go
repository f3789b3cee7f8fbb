package secrets

import (
	"os"
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

func TestAFieldOfAJSONSecret(t *testing.T) {
	root := layout.Root(t.TempDir())
	for name, content := range map[string]string{
		"db":        `{"password": "a\"b\n", "port": 5432, "a.b": "dotted", "tls": {"key": "inner"}, "none": null}`,
		"plain":     "CANARY",
		"db#backup": "a file of that name",
	} {
		if err := os.WriteFile(root.Path(name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for secret, want := range map[config.Secret]string{
		"file:/db#password": "a\"b\n",
		"file:/db#port":     "5432",
		"file:/db#a.b":      "dotted",
		"file:/db#tls.key":  "inner",
		"file:/db#tls":      `{"key": "inner"}`,
		"file:/db#backup":   "a file of that name",
		"file:/db#none":     `cannot read the secret file:/db#none: it has no field "none"`,
		"file:/plain#a":     `cannot read the secret file:/plain#a: it is not a JSON object, so it has no field "a"`,
	} {
		got, err := Reader{Root: root}.Read(t.Context(), secret)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", secret, got, want)
		}
	}
}
