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
		"cmd/nodeboot":            {controller, forTests, "gofakes3", "service/ec2", "k8s.io/client-go/kubernetes"},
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
		"cmp", "strconv", "time",
		module + "actions", module + "bootstrap", module + "agent/internal/state",
	}
	imports := goList(t, "-f", `{{join .Imports " "}}`, module+"agent/internal/lifecycle")
	for _, name := range strings.Fields(imports) {
		if !slices.Contains(allowed, name) {
			t.Errorf("lifecycle imports %s", name)
		}
	}
}

func TestNoTypeHasMoreThanTwentyMethods(t *testing.T) {
	methods := map[string]int{}
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, declaration := range file.Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok && function.Recv != nil {
				methods[filepath.Dir(path)+"."+typeName(function.Recv.List[0].Type)]++
			}
		}
		return nil
	})
	if err != nil || len(methods) == 0 {
		t.Fatalf("found %d types: %v", len(methods), err)
	}
	for name, count := range methods {
		if count > 20 {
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
