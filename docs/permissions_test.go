package docs_test

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

type statement struct {
	Sid    string
	Action []string
}

func statementsOf(t *testing.T, files []string) []statement {
	var all []statement
	for _, name := range files {
		var policy struct{ Statement []statement }
		if err := json.Unmarshal([]byte(read(t, "../examples/permissions/"+name+".json")), &policy); err != nil {
			t.Fatal(err)
		}
		all = append(all, policy.Statement...)
	}
	return all
}

var (
	// sdkCall matches the input of a call through the SDK, and ownCall the name of one that the agent signs itself.
	sdkCall = regexp.MustCompile(`\b(s3|ec2|ssm|secretsmanager|cloudformation|autoscaling|eks|kms)\.(\w+)Input\b`)
	ownCall = regexp.MustCompile(`"Action": +\{"(\w+)"\}|_V\d{8}\.(\w+)"`)
)

// actionsOf returns the IAM actions of the calls in our packages that a command is built from.
func actionsOf(t *testing.T, command string) []string {
	const format = `{{if .Module}}{{if .Module.Main}}{{.Dir}}{{end}}{{end}}`
	var actions []string
	for _, dir := range strings.Fields(goList(t, "-deps", "-f", format, module+command)) {
		files, _ := filepath.Glob(dir + "/*.go")
		for _, file := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
			source := read(t, file)
			for _, call := range sdkCall.FindAllStringSubmatch(source, -1) {
				actions = append(actions, call[1]+":"+strings.Replace(call[2], "ListObjectsV2", "ListBucket", 1))
			}
			for _, call := range ownCall.FindAllStringSubmatch(source, -1) {
				service := "ec2:"
				if call[2] != "" {
					service = "ecr:"
				}
				actions = append(actions, service+call[1]+call[2])
			}
		}
	}
	slices.Sort(actions)
	return slices.Compact(actions)
}

func TestThePoliciesAllowEveryCall(t *testing.T) {
	page := read(t, "permissions.md")
	for name, tc := range map[string]struct {
		command string
		files   []string
		// unneeded are in the command's code, and work without a permission or are never made.
		unneeded []string
	}{
		// doctor takes a denial for an answer.
		"node": {"cmd/nodeboot", []string{"node"}, []string{"cloudformation:DescribeStacks"}},
		"controller": {
			"cmd/nodebootctl", []string{"controller", "cluster"}, []string{"ec2:DescribeTags", "ecr:GetAuthorizationToken"},
		},
	} {
		allowed := tc.unneeded
		for _, statement := range statementsOf(t, tc.files) {
			allowed = append(allowed, statement.Action...)
			if !strings.Contains(page, "`"+statement.Sid+"`") {
				t.Errorf("permissions.md does not explain %s", statement.Sid)
			}
		}
		actions := actionsOf(t, tc.command)
		if len(actions) < 10 {
			t.Errorf("%s: found only the calls %v", name, actions)
		}
		for _, action := range actions {
			if !slices.Contains(allowed, action) {
				t.Errorf("the %s is not allowed %s", name, action)
			}
		}
	}
}
