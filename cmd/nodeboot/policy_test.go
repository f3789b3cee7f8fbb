package main

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

const policyHeader = header + "kind: Policy\n"

func TestADamagedPolicyFailsTheNodeBeforeItReadsUserData(t *testing.T) {
	for words, damage := range map[string]func(*trial){
		`unknown key "signer"`: func(n *trial) { n.write(layout.Policy, policyHeader+"signer: [a]") },
		"signers: is empty":    func(n *trial) { n.write(layout.Policy, policyHeader+"signers: []") },
		"must hold one":        func(n *trial) { n.write(layout.Policy, "") },
		"is a directory":       func(n *trial) { n.write(layout.Policy+"/a", "") },
		"must be named":        func(n *trial) { n.write(layout.ImageDir+"/policy.yml", releaseKey.Policy()) },
		"leads nowhere":        func(n *trial) { must(n.t, os.Symlink("gone", n.root.Path(layout.Policy))) },
	} {
		t.Run(words, func(t *testing.T) {
			n := newTrial(t, "")
			n.write(layout.ConfigDir+"/report.yaml", header+webhook+tracing("image"))
			configureSigned(n, tracing("signed"))
			damage(n)
			refuses(n, "the policy is damaged", words, "nodeboot validate --policy")
			checkCount(t, "requests for user data", n.Requests("user-data"), 0)
		})
	}
}

func TestAPolicyIsNotTakenFromOutsideTheImage(t *testing.T) {
	n := newGuarded(t)
	n.Instance.Set("user-data", inMIME(strangerKey.Policy(), strangerKey.Sign(header+tracing("evil"))))
	refuses(n, "user-data[1] is not signed")
	n.Instance.Set("user-data", releaseKey.Sign(strangerKey.Policy()))
	n.exits(1, "run", "--retry")
	n.failed(bootstrap.ConfigInvalid, `"signers"`)
}

func TestNoConfigWritesThePolicy(t *testing.T) {
	const nfs = "type: nfs, source: 'a:/b'"
	evil := strangerKey.Policy()
	archive := func(n *trial, path, member string) string {
		return "{path: " + path + ", unpack: true, source: " + pinned(n, "a.tar", string(plainTar(t, member, evil))) + "}"
	}
	file := func(path string) string { return "{path: " + path + ", content: x}" }
	for name, keys := range map[string]func(*trial) string{
		"a file":             func(*trial) string { return hostFiles(file(layout.Policy)) },
		"a link":             func(*trial) string { return hostFiles("{path: " + layout.Policy + ", link: /evil}") },
		"a link above it":    func(*trial) string { return hostFiles("{path: /etc/nodeboot, link: /evil}") },
		"a file of config.d": func(*trial) string { return hostFiles(file(layout.ConfigDir + "/evil.yaml")) },
		"the state":          func(*trial) string { return hostFiles(file(layout.StateDir + "/evil")) },
		"an archive":         func(n *trial) string { return hostFiles(archive(n, "/etc", "nodeboot/policy.yaml")) },
		"a mount over it":    func(*trial) string { return "host: {mounts: [{path: /etc/nodeboot, " + nfs + "}]}" },
		"a swap file":        func(*trial) string { return "host: {swap: {file: " + layout.Policy + ", size: 1G}}" },
		"a file through a link": func(*trial) string {
			return hostFiles("{path: /opt/a, link: ../etc/nodeboot}", file("/opt/a/policy.yaml"))
		},
		"an archive through a link": func(n *trial) string {
			return hostFiles("{path: /opt/a, link: ../etc}", archive(n, "/opt/a", "nodeboot/config.d/evil.yaml"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newGuarded(t)
			configureSigned(n, keys(n))
			before := treeOf(t, n.root.Path(layout.ImageDir))
			refuses(n, "a config may not change /")
			checkEqual(t, "the image's files", treeOf(t, n.root.Path(layout.ImageDir)), before)
		})
	}
}

func TestWithoutAPolicyAConfigMayWriteConfigDButNoPolicy(t *testing.T) {
	n := newTrial(t, hostFiles("{path: "+layout.Policy+", content: x}"))
	refuses(n, "a config may not change "+layout.Policy)
	n.configure(hostFiles(
		"{path: "+layout.ConfigDir+"/a.yaml, content: 'apiVersion: nodeboot/v1'}",
		"{path: /etc/nodeboot/policy.json, content: another program's}"))
	n.exits(0, "run", "--retry")
	n.exits(0, "update")
}

// newFenced has a policy with sources, and no signers.
func newFenced(t *testing.T, keys string) *trial {
	n := newTrial(t, keys)
	n.write(layout.Policy, policyHeader+"sources: ['s3://boot/ours/', '@ORIGIN@/ours']")
	n.Put("ours/a.sh", []byte("echo ours >>$TRACE"))
	n.Put("ours-not/evil", []byte("echo evil >>$TRACE"))
	return n
}

func TestNothingIsFetchedFromOutsideTheSources(t *testing.T) {
	script := func(source string) string { return "actions: {preinstall: [{script: '" + source + "'}]}" }
	for name, keys := range map[string]string{
		"a name that starts alike": script("s3://boot/ours-not/evil"),
		"dots":                     script("@ORIGIN@/ours/../ours-not/evil"),
		"escaped dots":             script("@ORIGIN@/ours/%2e%2e/ours-not/evil"),
		"a tag":                    script("@ORIGIN@/ours/$(tag.script)"),
		"a secret":                 "secrets: {s: 'file:/secret'}\n" + script("@ORIGIN@/ours/$(secret.s)"),
		"a redirect":               script("@ORIGIN@/ours/moved"),
		"an include":               "include: [{source: 's3://boot/ours-not/evil', optional: true}]",
		"a CA":                     "network: {trust: ['@ORIGIN@/ours-not/evil']}",
		"a repository":             script("git::@ORIGIN@/evil.git//a.sh"),
	} {
		t.Run(name, func(t *testing.T) {
			n := newFenced(t, keys)
			n.Instance.Set("meta-data/tags/instance/script", "../ours-not/evil")
			n.write("/secret", "../ours-not/evil")
			n.Hook("/ours/moved", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
				http.Redirect(w, r, "/ours-not/evil", http.StatusFound)
			})
			refuses(n, "outside the sources of the policy", "s3://boot/ours/")
			checkCount(t, "requests", n.Requests("evil"), 0)
		})
	}
}

func TestSourcesAloneNeedNoSignatureAndAllowARedirectWithin(t *testing.T) {
	n := newFenced(t, "actions: {preinstall: [{script: 's3://boot/ours/a.sh'}, {script: '@ORIGIN@/ours/moved'}]}")
	n.Hook("/ours/moved", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, "/ours/a.sh", http.StatusFound)
	})
	n.exits(0, "run")
	n.ran("ours ours")
	contains(t, n.exits(1, "update", "--config", "s3://boot/ours-not/evil"), "outside the sources")
}

func TestGitFollowsNoRedirectUnderSources(t *testing.T) {
	n := newTrial(t, hostFiles("{path: /a, source: 'git::@ORIGIN@/moved.git'}"))
	serveRepository(n)
	n.write(layout.Policy, policyHeader+"sources: ['@ORIGIN@']")
	refuses(n, "it redirects or has a submodule")
	checkCount(t, "requests", n.Requests("elsewhere"), 0)
}

func TestGitFetchesNoSubmoduleUnderSources(t *testing.T) {
	const entry = "{path: /a, source: 'git::@ORIGIN@/site.git', " + withToken + "}"
	n := newTrial(t, hostFiles(entry)+"secrets: {git: 'file:/token'}")
	first, _ := serveRepository(n)
	n.write("site.git/.gitmodules", "[submodule \"a\"]\npath = a\nurl = @ORIGIN@/elsewhere.git\n")
	const addSubmodule = `git add .gitmodules; git update-index --add --cacheinfo "160000,$0,a"
		git -c user.name=a -c user.email=a@b commit -qm three`
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", addSubmodule, first)
	cmd.Dir = n.dir + "/site.git"
	must(t, cmd.Run())
	n.write(layout.Policy, policyHeader+"sources: ['@ORIGIN@/site.git']")
	refuses(n, "it redirects or has a submodule")
	checkCount(t, "requests", n.Requests("elsewhere"), 0)
}

func TestAnIncludeListOutsideTheSourcesIsLeftToCloudInit(t *testing.T) {
	n := newFenced(t, "")
	n.write(layout.ConfigDir+"/a.yaml", header+tracing("image"))
	n.Instance.Set("user-data", n.fill("#include\n@ORIGIN@/ours-not/evil\n"))
	contains(t, n.exits(0, "run"), "outside the sources")
	n.ran("image")
	checkCount(t, "requests", n.Requests("evil"), 0)
}

func TestPclusterObeysOnlyTheSources(t *testing.T) {
	n := newCluster(t, `{OnNodeStart: {Script: "s3://boot/a", Args: [s3]}, OnNodeConfigured: {Script: "@ORIGIN@/a"}}`)
	n.write(layout.Policy, releaseKey.Policy()+"sources: ['s3://boot']")
	runPcluster(n, 0, "-preinstall -n HeadNode")
	runPcluster(n, 1, "-postinstall -n HeadNode")
	contains(t, n.output.String(), "outside the sources of the policy")
	n.write(layout.Policy, "damaged")
	runPcluster(n, 1, "-preinstall -n HeadNode")
	n.ran("[s3]")
}

func TestNoLayerTakesAwayWhatIsEnforced(t *testing.T) {
	const enforced = "enforce:\n  env: {V: enforced}\n  " + webhook +
		"  actions: {postinstall: [{name: audit, run: echo audit-$V >>$TRACE}]}\n"
	for name, keys := range map[string]string{
		"another value": "env: {V: mine}",
		"nulls":         "env: null\nactions: null\nreport: null",
		"empty lists":   "actions: {postinstall: []}\nreport: []",
	} {
		t.Run(name, func(t *testing.T) {
			n := newTrial(t, "")
			n.write(layout.Policy, policyHeader+enforced)
			n.Instance.Set("user-data", header+keys)
			n.exits(0, "run")
			n.reported(bootstrap.Ready)
			n.ran("audit-enforced")
			n.idles(0)
		})
	}
}

func TestWhatIsEnforcedRunsWithoutAnyUserData(t *testing.T) {
	n := newTrial(t, "")
	n.Instance.Remove("user-data")
	n.write(layout.Policy, releaseKey.Policy()+"enforce:\n  "+webhook+"  "+tracing("audit"))
	n.exits(0, "run")
	n.idles(0)
	n.reboot("second")
	n.exits(0, "run")
	n.reported(bootstrap.Ready)
	n.ran("audit")
}

func TestAnEnforcedReporterHearsOfRefusedUserData(t *testing.T) {
	n := newTrial(t, "")
	n.write(layout.Policy, releaseKey.Policy()+"enforce:\n  "+webhook)
	n.Instance.Set("user-data", header+tracing("evil"))
	refuses(n, "user-data is not signed")
}

func TestValidateChecksWhatANodeUnderAPolicyWould(t *testing.T) {
	n := newTrial(t, "")
	policy := n.write("policy.yaml", releaseKey.Policy()+"sources: ['s3://boot']")
	validate := func(want int, text string, flags ...string) string {
		t.Helper()
		return n.exits(want, append([]string{"validate", "--policy", policy, n.write("a.yaml", text)}, flags...)...)
	}
	contains(t, n.exits(0, "validate", "--policy", policy), "policy.yaml: valid")
	contains(t, validate(1, header), "a.yaml is not signed", "nodebootctl sign")
	contains(t, validate(1, signed(n, "network: {trust: ['s3://boot/a']}")), "a.yaml:2:", "nodebootctl lock")
	contains(t, validate(1, signed(n, "include: ['s3://other/a']")), "outside the sources")
	contains(t, validate(1, signed(n, hostFiles("{path: "+layout.Policy+", content: x}"))), "may not change")
	expiring := signature.Claims{Signed: time.Now(), Expires: time.Now().Add(time.Hour)}
	contains(t, validate(0, releaseKey.SignWith(header, expiring)), "a.yaml expires")
	n.write(layout.ConfigDir+"/a.yaml", header)
	validate(0, signed(n, ""), "--layers", n.root.Path(layout.ConfigDir+"/a.yaml"))
	n.publish("")
	contains(t, validate(0, signed(n, "include: [s3://boot/v.yaml]")), "v.yaml was not checked")
	contains(t, validate(1, signed(n, "include: [s3://boot/v.yaml]"), "--fetch"), "s3://boot/v.yaml is not signed")
	n.write("policy.yaml", policyHeader+"signers: [nonsense]")
	contains(t, validate(1, header), "policy.yaml:3:", "is not a public key")
	n.exits(2, "validate", "--policy", "", n.write("a.yaml", header))
}

func TestDoctorFindsThatCloudInitRunsUserData(t *testing.T) {
	n := newGuarded(t)
	standIn(n, "cloud-init", "")
	lineOf := func(output string) string {
		_, after, _ := strings.Cut(output, "cloud-init")
		return after
	}
	output := n.exits(1, "doctor")
	contains(t, output, "signers: release ("+releaseKey.Fingerprint())
	contains(t, lineOf(output), "runs user data", "allow_userdata: false")
	n.write("/etc/cloud/cloud.cfg", "allow_userdata: true")
	n.write("/etc/cloud/cloud.cfg.d/10-off.cfg", "allow_userdata: no")
	n.write("/etc/cloud/cloud.cfg.d/20-on.cfg.bak", "allow_userdata: true")
	contains(t, lineOf(n.exits(0, "doctor")), "ignores user data", "10-off.cfg")
	n.write("/etc/cloud/cloud.cfg.d/20-on.cfg", "allow_userdata: True")
	contains(t, lineOf(n.exits(1, "doctor")), "20-on.cfg has it run user data")
	n.write("/etc/cloud/cloud-init.disabled", "")
	contains(t, lineOf(n.exits(0, "doctor")), "is disabled")
}
