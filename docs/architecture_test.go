package docs_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// These tests hold the code to what architecture.md says of it.

const module = "github.com/nodeboot/nodeboot/"

func goList(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

func TestImportsFlowOneWay(t *testing.T) {
	const (
		node       = module + "internal/node/"
		controller = module + "internal/controller/"
		forTests   = module + "internal/testing/"
	)
	for pkg, forbidden := range map[string][]string{
		"bootstrap":               {module + "agent", module + "fetch", module + "actions", module + "systemd"},
		"agent/config":            {module + "fetch", module + "actions", "shared/cloud", "net/http\n", "k8s.io"},
		"fetch":                   {module + "agent"},
		"actions":                 {module + "agent"},
		"internal/...":            {module + "agent\n"},
		"internal/shared/engine":  {module + "agent", "shared/cloud", "shared/kube", "k8s.io"},
		"internal/shared/...":     {node, controller, forTests},
		"internal/controller/...": {node, forTests},
		"cmd/nodeboot": {
			controller, forTests, "gofakes3", "service/ec2", "k8s.io/client-go/kubernetes", "cloud.google.com", "Azure/",
		},
	} {
		deps := goList(t, "-deps", module+pkg)
		for _, name := range forbidden {
			if strings.Contains(deps, name) {
				t.Errorf("%s depends on %s", pkg, name)
			}
		}
	}
}

func TestTheStateMachineImportsNothingThatDoesIO(t *testing.T) {
	allowed := []string{
		"cmp", "slices", "strconv", "time",
		module + "actions", module + "bootstrap", module + "agent/internal/state",
	}
	imports := goList(t, "-f", `{{join .Imports " "}}`, module+"agent/internal/lifecycle")
	for _, name := range strings.Fields(imports) {
		if !slices.Contains(allowed, name) {
			t.Errorf("lifecycle imports %s", name)
		}
	}
}

// shapes counts the methods of each type, with those that it gets by embedding a type of its own package.
type shapes struct {
	methods  map[string]int
	embedded map[string][]string
}

func (s shapes) add(dir string, file *ast.File) {
	for node := range ast.Preorder(file) {
		if function, ok := node.(*ast.FuncDecl); ok && function.Recv != nil {
			s.methods[dir+"."+typeName(function.Recv.List[0].Type)]++
		}
		if spec, ok := node.(*ast.TypeSpec); ok {
			for _, name := range embeddedIn(spec) {
				s.embedded[dir+"."+spec.Name.Name] = append(s.embedded[dir+"."+spec.Name.Name], dir+"."+name)
			}
		}
	}
}

func embeddedIn(spec *ast.TypeSpec) (names []string) {
	if structure, ok := spec.Type.(*ast.StructType); ok {
		for _, field := range structure.Fields.List {
			if len(field.Names) == 0 {
				names = append(names, typeName(field.Type))
			}
		}
	}
	return names
}

func (s shapes) count(name string) int {
	count := s.methods[name]
	for _, inner := range s.embedded[name] {
		if inner != name { // as for a type that embeds another package's of that name
			count += s.count(inner)
		}
	}
	return count
}

func TestNoTypeHasMoreThanTwentyMethods(t *testing.T) {
	types := shapes{map[string]int{}, map[string][]string{}}
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil {
			types.add(filepath.Dir(path), file)
		}
		return err
	})
	if err != nil || len(types.methods) == 0 {
		t.Fatalf("found %d types: %v", len(types.methods), err)
	}
	for name := range types.methods {
		if count := types.count(name); count > 20 {
			t.Errorf("%s has %d methods", name, count)
		}
	}
}

// typeName returns the T of a receiver such as *T or T[K].
func typeName(receiver ast.Expr) string {
	for node := range ast.Preorder(receiver) {
		if name, ok := node.(*ast.Ident); ok {
			return name.Name
		}
	}
	return ""
}
