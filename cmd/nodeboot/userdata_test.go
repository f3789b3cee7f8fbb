package main

import (
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

func TestADocumentBehindCloudInitsInclude(t *testing.T) {
	n := newTrial(t, "")
	n.Instance.Set("user-data", n.fill("#include\n# a comment\n@ORIGIN@/script\n@ORIGIN@/list\n"))
	n.Put("script", []byte("#!/bin/sh\necho not ours >>$TRACE"))
	n.Put("list", []byte(n.fill("#include-once @ORIGIN@/ours")))
	n.exits(1, "run")
	contains(t, n.read(layout.ErrorFile), "DownloadNotFound", "#include", "/ours")
	n.Put("ours", []byte(n.fill(header+webhook+"actions: {preinstall: [{run: echo ours >>$TRACE}]}")))
	n.exits(0, "run", "--retry")
	n.reported(bootstrap.Ready)
	n.ran("ours")
}

// e2e has the copy that the real cloud-init makes.
func TestCloudInitsCopyOfAnIncludeIsUsedIfItIsOfThisUserData(t *testing.T) {
	n := newTrial(t, "")
	const list = "#include-once\n@ORIGIN@/gone\n"
	n.Instance.Set("user-data", n.fill(list))
	n.write("/var/lib/cloud/instance/user-data.txt.i", header+"actions: {preinstall: [{run: echo copy >>$TRACE}]}")
	n.write("/var/lib/cloud/instance/user-data.txt", "#include\nanother instance's\n")
	n.exits(1, "run")
	n.write("/var/lib/cloud/instance/user-data.txt", list)
	n.exits(0, "run", "--retry")
	n.exits(0, "update")
	n.ran("copy")
	checkCount(t, "requests", n.Requests("/gone"), 1)
}

func TestTheControllerHearsWhyADocumentOfOursDoesNotRun(t *testing.T) {
	for want, text := range map[string]string{
		"$(instance.hostname)": "## template: jinja\n" + header + webhook + "node: {name: '{{ v1.local_hostname }}'}",
		"would be ignored":     header + webhook + "---\njoin: {command: [a]}",
		"not valid YAML":       "#!/bin/bash\n" + header + webhook + "/opt/aws/bin/cfn-signal -e $?\n",
		"is an alias":          header + webhook + "env:\n  DB_PASSWORD: *CANARY",
		`unknown key "jion"`:   "    " + header + "    " + webhook + "    ---\n    " + header + "    jion: {}",
	} {
		t.Run(want, func(t *testing.T) {
			n := newTrial(t, "")
			n.Instance.Set("user-data", n.fill(text))
			n.exits(1, "run")
			n.failed(bootstrap.ConfigInvalid, want)
			omits(t, n.everything(layout.LogDir), "CANARY")
		})
	}
}

func TestAnIncludeThatCannotBeReadLeavesAnotherLayersConfigInForce(t *testing.T) {
	n := newTrial(t, "")
	n.write(layout.ConfigDir+"/a.yaml", header+"actions: {preinstall: [{run: echo baked >>$TRACE}]}")
	n.Instance.Set("user-data", n.fill("#include\n@ORIGIN@/gone\n"))
	contains(t, n.exits(0, "run"), "an #include that cannot be read")
	n.ran("baked")
}
