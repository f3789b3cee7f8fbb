package join

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

func TestOurDropInComesLast(t *testing.T) {
	for before, want := range map[string]string{
		"":                                 "nodeboot.yaml",
		"10-a.yaml notes.txt":              "10-a.yaml nodeboot.yaml notes.txt",
		"50-nodeboot.yaml":                 "50-nodeboot.yaml nodeboot.yaml",
		"nodeboot.yaml nodeconfig.yaml":    "nodeconfig.yaml nodeconfig.yaml.nodeboot.yaml",
		"nodeconfig.yaml.nodeboot.yaml":    "nodeboot.yaml",
		"a.json z.yml z.yml.nodeboot.yaml": "a.json z.yml z.yml.nodeboot.yaml",
	} {
		root := layout.Root(t.TempDir())
		for _, name := range strings.Fields(before) {
			if err := atomicfile.WriteUnsynced(root.Path(dropInDir, name), nil, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if err := replaceDropIn(t.Context(), program.Runner{Root: root}, nodeConfig{}); err != nil {
			t.Fatal(err)
		}
		got, _ := fs.Glob(os.DirFS(root.Path(dropInDir)), "*")
		if strings.Join(got, " ") != want {
			t.Errorf("beside %q: got %q, want %q", before, got, want)
		}
	}
}
