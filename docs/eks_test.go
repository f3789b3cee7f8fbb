package docs_test

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/nodeboot/nodeboot/internal/controller/launch"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
)

// eksUserData is what nodebootctl userdata makes of some files of examples/eks.
func eksUserData(t *testing.T, names ...string) (*launch.UserData, string) {
	t.Helper()
	var files []launch.File
	for _, name := range names {
		files = append(files, launch.File{Name: name, Data: []byte(read(t, "../examples/eks/"+name))})
	}
	userData, err := launch.NewUserData(files...)
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := userData.Encode(t.Context(), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	return userData, string(encoded)
}

func TestNodeadmTakesTheUserDataOfEachGroup(t *testing.T) {
	for _, names := range [][]string{
		{"node.yaml", "nodeconfig.yaml"},
		{"node.yaml", "autoscaling.yaml", "nodeconfig.yaml"},
	} {
		command := "nodebootctl userdata " + strings.Join(names, " --part ") + " --base64"
		if !strings.Contains(read(t, "eks.md"), command) {
			t.Errorf("eks.md lacks the command: %s", command)
		}
		userData, _ := eksUserData(t, names...)
		if verdict := userData.ForNodeadm(userData.Config); len(verdict.Findings) > 0 || verdict.Incomplete != "" {
			t.Errorf("%v: got %+v, want nothing wrong", names, verdict)
		}
	}
}

func TestTheNodeClassHasTheUserDataOfTheExample(t *testing.T) {
	var nodeClass struct {
		Spec struct {
			UserData string `yaml:"userData"`
		}
	}
	objects := strings.NewReader(read(t, "../examples/eks/karpenter.yaml"))
	if err := yaml.NewDecoder(objects).Decode(&nodeClass); err != nil {
		t.Fatal(err)
	}
	userData, want := eksUserData(t, "node.yaml")
	if nodeClass.Spec.UserData != want {
		t.Fatalf("got the userData:\n%s\nwant:\n%s", nodeClass.Spec.UserData, want)
	}

	// Karpenter takes it for MIME by its start, and adds a part.
	if !strings.HasPrefix(want, "Content-Type:") {
		t.Errorf("the user data starts with %.20q, want Content-Type:", want)
	}
	lastBoundary := want[strings.LastIndex(want, "\n--"):]
	added := strings.TrimSuffix(lastBoundary, "--\n") + "\nContent-Type: " + nodeadm.MediaType + "\n\n" +
		read(t, "../examples/eks/nodeconfig.yaml")
	launched := strings.TrimSuffix(want, lastBoundary) + added + lastBoundary
	verdict := nodeadm.Check(userData.Config, nodeadm.Input{Name: "user-data", Data: []byte(launched)})
	if len(verdict.Findings) > 0 || verdict.Incomplete != "" {
		t.Errorf("got %+v, want nothing wrong", verdict)
	}
}

func TestThePageShowsTheExample(t *testing.T) {
	_, example, _ := strings.Cut(read(t, "../examples/eks/node.yaml"), "\n")
	if !strings.Contains(read(t, "eks.md"), example) {
		t.Error("eks.md does not have the text of examples/eks/node.yaml")
	}
}
