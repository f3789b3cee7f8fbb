package main

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
	"github.com/nodeboot/nodeboot/internal/testing/keys"
)

// These tests have the real ssh-keygen and ssh-agent. e2e has moto's KMS.

var releaseKey = keys.New("release")

func withKey(t *testing.T) fixture {
	t.Parallel()
	a := setup(t)
	a.write("release", releaseKey.File)
	a.write("node.yaml", header+"env: {A: größe} # a comment\n")
	return a
}

// shell runs a script that must succeed, without a terminal, and returns all that it prints.
func shell(a fixture, script string) string {
	a.t.Helper()
	cmd := exec.CommandContext(a.t.Context(), "bash", "-euo", "pipefail", "-c", script)
	cmd.Env = slices.Concat(a.Env(), a.env, []string{"GORACE=atexit_sleep_ms=0"})
	cmd.Dir = a.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	out, err := cmd.CombinedOutput()
	if err != nil {
		a.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// recipe returns the first block of commands after some words of the manual.
func recipe(t *testing.T, after string) string {
	page, err := os.ReadFile("../../docs/signing.md")
	_, rest, _ := strings.Cut(string(page), after)
	block := regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(rest)
	if block == nil {
		t.Fatalf("the manual has no commands after %q (error %v)", after, err)
	}
	return block[1]
}

// validate checks a file as a node under policy.yaml would.
func validate(a fixture, name string) error {
	options := agent.Options{Root: a.t.TempDir(), Cloud: "none", Config: []string{filepath.Join(a.dir, name)}}
	return agent.ValidateUnderPolicy(a.t.Context(), options, filepath.Join(a.dir, "policy.yaml"), false)
}

func verified(t *testing.T, text string) signature.Verified {
	t.Helper()
	found, err := signature.Verify(text, []signature.Signer{releaseKey.Signer})
	if err != nil {
		t.Fatalf("the text %v:\n%s", err, text)
	}
	return found
}

func TestOpenSSHAndWeAcceptEachOthersSignatures(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"ed25519", "ecdsa -b 256", "ecdsa -b 521", "rsa -b 2048", "rsa -b 2048 -m PEM"} {
		t.Run(kind, func(t *testing.T) {
			a := withKey(t)
			shell(a, "rm release; ssh-keygen -q -N '' -f release -t "+kind)
			a.write("policy.yaml", a.exits(0, "policy --key release.pub"))
			a.write("signed.yaml", a.exits(0, "sign --key release --expires 90d --for s3://boot/a.yaml node.yaml"))
			contains(t, shell(a, recipe(t, "To verify")), `Good "nodeboot" signature for release`)
			contains(t, shell(a, "sed -i s/comment/Comment/ signed.yaml\n"+strings.TrimSpace(recipe(t, "To verify"))+" || true"),
				"Could not verify")

			shell(a, recipe(t, "To sign"))
			if err := validate(a, "signed.yaml"); err != nil {
				t.Errorf("what ssh-keygen has signed: %v", err)
			}
			shell(a, strings.ReplaceAll(recipe(t, "To sign"), "-n nodeboot", "-n git"))
			if err := validate(a, "signed.yaml"); err == nil || !strings.Contains(err.Error(), "namespace") {
				t.Errorf("got %v, want a signature for git to be refused", err)
			}
		})
	}
}

func startSSHAgent(a *fixture) {
	dir, err := os.MkdirTemp("", "") // a socket's path must be short
	if err != nil {
		a.t.Fatal(err)
	}
	socket := filepath.Join(dir, "agent")
	cmd := exec.CommandContext(a.t.Context(), "ssh-agent", "-D", "-a", socket)
	listening, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		a.t.Fatal(err)
	}
	a.t.Cleanup(func() {
		_ = cmd.Wait() // the end of the test has killed it
		os.RemoveAll(dir)
	})
	if _, err := listening.Read(make([]byte, 1)); err != nil {
		a.t.Fatal(err)
	}
	a.env = append(a.env, "SSH_AUTH_SOCK="+socket)
}

func TestAKeyInTheSSHAgentSigns(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"ed25519", "rsa -b 2048"} {
		t.Run(kind, func(t *testing.T) {
			a := withKey(t)
			shell(a, "ssh-keygen -q -N '' -f key -C 'a name' -t "+kind)
			a.exits(1, "sign --key key.pub node.yaml", "SSH_AUTH_SOCK names none")
			startSSHAgent(&a)
			a.exits(1, "sign --key key.pub node.yaml", "the ssh-agent does not have SHA256:", "ssh-add")
			shell(a, "ssh-add key; ssh-keygen -q -p -P '' -N passphrase -f key")
			a.write("policy.yaml", a.exits(0, "policy --key key"))
			contains(t, shell(a, "cat policy.yaml"), " a name")
			for _, key := range []string{"key.pub", "key"} {
				a.write("signed.yaml", a.exits(0, "sign node.yaml --key "+key))
				if err := validate(a, "signed.yaml"); err != nil {
					t.Errorf("with %s: %v", key, err)
				}
			}
			withoutAgent := shell(a, "SSH_AUTH_SOCK= nodebootctl sign --key key node.yaml || true")
			contains(t, withoutAgent, "has a passphrase", "ssh-add key")
		})
	}
}

func TestTheThreeCommandsOfTheManualMakeANodeReady(t *testing.T) {
	a := setup(t)
	for _, variable := range a.Env() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	a.Put("a.sh", []byte("true"))
	config := header + "actions:\n  preinstall:\n    - script: s3://boot/a.sh\n# "
	a.write("node.yaml", config)
	shell(a, strings.Replace(recipe(t, "From no key"), "ssh-keygen", "ssh-keygen -N ''", 1))
	boots := func(userData string) {
		t.Helper()
		root := layout.Root(t.TempDir())
		shell(a, "install -D policy.yaml "+root.Path(layout.Policy))
		a.Instance.Set("user-data", userData)
		status, err := agent.Run(t.Context(), agent.Options{Root: string(root)})
		isSigned := func(doc bootstrap.Document) bool { return doc.Signature.Name == "release" }
		if err != nil || len(status.Steps) != 1 || !slices.ContainsFunc(status.Documents, isSigned) {
			t.Errorf("got %+v (error %v), want a node that has run a script, and names the signer", status, err)
		}
	}
	boots(shell(a, "cat user-data"))

	for range 2000 {
		config += rand.Text()
	}
	a.write("node.yaml", config)
	shell(a, "nodebootctl lock node.yaml | nodebootctl sign --key release - >large.yaml")
	a.exits(1, "userdata large.yaml --spill s3://boot/configs", "give --key")
	boots(a.exits(0, "userdata large.yaml --spill s3://boot/configs --key release"))
}

func TestSignWritesTheClaimsAndKeepsThemTheNextTime(t *testing.T) {
	a := withKey(t)
	text := a.exits(0, "sign --key release --expires 30d --for s3://boot/a.yaml node.yaml")
	got := verified(t, text)
	if got.For != "s3://boot/a.yaml" || got.Expires.Sub(got.Signed) != 30*24*time.Hour {
		t.Errorf("got %+v, want it for s3://boot/a.yaml and 30 days", got.Claims)
	}
	a.write("signed.yaml", "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
	again := verified(t, a.exits(0, "sign --key release signed.yaml", "keeping --for", "keeping --expires"))
	if again.Body != got.Body || again.For != got.For || again.Expires.Sub(again.Signed) != 30*24*time.Hour {
		t.Errorf("got %+v, want the same body, source and lifetime", again)
	}
	again = verified(t, a.exits(0, "sign --key release signed.yaml --for anywhere --expires never"))
	if again.For != "" || !again.Expires.IsZero() {
		t.Errorf("got %+v, want no source and no expiry", again.Claims)
	}
}

func TestWhatIsNotSigned(t *testing.T) {
	a := withKey(t)
	a.write("invalid.yaml", header+"evn: {}")
	a.write("unpinned.yaml", header+"actions: {preinstall: [{script: 's3://boot/a.sh'}]}")
	a.write("relative.yaml", header+"actions: {preinstall: [{script: a.sh}]}")
	a.write("emoji.json", `{"apiVersion": "nodeboot/v1", "env": {"A": "\ud83d\ude00"}}`)
	a.write("block.yaml", header+"env:\n  A: |\n    a")
	a.write("policy.yaml", releaseKey.Policy())
	a.write("other.yaml", "#cloud-config\n{}")
	a.write("whole.mime", a.exits(0, "userdata node.yaml"))
	shell(a, "ssh-keygen -q -N '' -f weak -t rsa -b 1024")
	for line, words := range map[string]string{
		"sign --key release invalid.yaml":                      `unknown key "evn"`,
		"sign --key release unpinned.yaml":                     "nodebootctl lock CONFIG",
		"userdata --key release unpinned.yaml":                 "nodebootctl lock CONFIG",
		"sign --key release relative.yaml --for s3://b/a.yaml": "a.sh is not pinned: it has no sha256",
		"sign --key release emoji.json":                        "no valid YAML",
		"sign --key release block.yaml":                        "end the file with one",
		"lock policy.yaml":                                     "is a policy",
		"sign --key release other.yaml":                        "holds no document",
		"sign --key release whole.mime":                        "has several parts",
		"sign --key nonesuch node.yaml":                        "the key nonesuch: no such file",
		"sign --key node.yaml node.yaml":                       "the key node.yaml: it",
		"sign --key weak node.yaml":                            "1024 bits",
		"sign --key awskms: node.yaml":                         "awskms:alias/NAME",
	} {
		if out := a.exits(1, line, words); out != "" {
			t.Errorf("%s printed %q, want nothing", line, out)
		}
	}
	for line, words := range map[string]string{
		"sign node.yaml":                               `"key" not set`,
		"userdata --key= node.yaml":                    "needs a key",
		"userdata --expires 1h node.yaml":              "needs a key",
		"sign --key release --expires -1h node.yaml":   "such as 12h",
		"sign --key release --for live.yaml node.yaml": "the whole URL",
		"policy":                    "at least one",
		"policy --source acme-boot": "must be a URL",
	} {
		a.exits(2, line, words)
	}
	if out := shell(a, `nodebootctl sign --key="$(cat release)" node.yaml || true`); strings.Contains(out, "PRIVATE") {
		t.Errorf("got %s, want a key that is given as text not to be shown", out)
	}
}

func TestUserDataKeepsASignedConfigAsItIs(t *testing.T) {
	a := withKey(t)
	signed := a.exits(0, "sign --key release node.yaml")
	a.write("signed.yaml", signed)
	ours := func(line string, words ...string) (texts []string) {
		parts, _ := userdata.Parts("", []byte(a.exits(0, line, words...)))
		for _, part := range parts[1:] {
			texts = append(texts, part.Text)
		}
		return texts
	}
	if got := ours("userdata signed.yaml"); !slices.Equal(got, []string{signed}) {
		t.Errorf("got %q, want the signed text", got)
	}
	if got := ours("userdata signed.yaml --part node.yaml", "only some of the documents"); len(got) != 2 {
		t.Errorf("got %q, want a part for each", got)
	}
	got := ours("userdata signed.yaml --part node.yaml --key release")
	if whole := verified(t, got[0]); len(got) != 1 || whole.For != "user-data" || strings.Count(whole.Body, header) != 2 {
		t.Errorf("got %q, want both documents under one signature for user-data", got)
	}
	a.write("elsewhere.yaml", a.exits(0, "sign --key release --for s3://boot/a.yaml node.yaml"))
	a.exits(0, "userdata elsewhere.yaml", "is signed for s3://boot/a.yaml")
	a.write("edited.yaml", "# edited\n"+signed)
	a.exits(0, "userdata edited.yaml", "has changed since it was signed")
}

func TestLaunchTellsAKeyPairFromASigningKey(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]struct {
		pair     string
		isSigned bool
	}{
		"--key release":                    {"release", false},
		"--key team/ops":                   {"team/ops", false},
		"--key ./release":                  {"", true},
		"--key release --sign-key release": {"release", true},
	} {
		t.Run(flags, func(t *testing.T) {
			a, ec2 := start(t)
			a.write("release", releaseKey.File)
			a.report(ready("i-0"))
			a.exits(0, launchLine+flags)
			ec2.change(func(s *ec2State) {
				parts, _ := userdata.Parts("", []byte(s.requests[0].Get("UserData")))
				isSigned := signature.Has(parts[len(parts)-1].Text)
				if pair := s.requests[0].Get("KeyName"); pair != want.pair || isSigned != want.isSigned {
					t.Errorf("got the key pair %q, and signed %v; want %+v", pair, isSigned, want)
				}
			})
		})
	}
}

func TestASignedLaunchThatIsRepeatedFindsItsInstanceThoughItIsNew(t *testing.T) {
	a, ec2 := start(t)
	a.write("release", releaseKey.File)
	a.report(ready("i-0"))
	a.exits(0, launchLine+"--zone a --key ./release")
	ec2.change(func(s *ec2State) { s.hidden = 2 })
	a.exits(0, launchLine+"--zone a --key ./release")
	wantSeen(t, ec2, "[running]")
}

func TestStatusCountsTheNodesBySigner(t *testing.T) {
	a := withKey(t)
	signed := bootstrap.Document{Trust: bootstrap.Signed, Signature: bootstrap.Signature{Key: "SHA256:a", Name: "release"}}
	signed.Source = "user-data"
	signed.Signature.Signed.Time = time.Unix(1, 0)
	signed.Signature.Expires.Time = time.Unix(1e9, 0)
	a.report(ready("i-0"))
	if out := a.exits(0, "status s3://boot/status --json"); strings.Contains(out, "signers") {
		t.Errorf("got %s, want no signers", out)
	}
	status := ready("i-1")
	status.Documents = []bootstrap.Document{signed, {Trust: bootstrap.Pinned}, signed}
	a.report(status)
	contains(t, a.exits(0, "status s3://boot/status"), "Signed   1 by release (SHA256:a), 1 by nobody\n",
		"Expiry   user-data has expired 2001-09-09 01:46:40 UTC")
	contains(t, singleSpaced(a.exits(0, "status s3://boot/status --list --json")), `"signers": [ "release (SHA256:a)" ]`)
}
