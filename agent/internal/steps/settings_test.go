package steps

import (
	"slices"
	"testing"
)

func TestNotApplied(t *testing.T) {
	join := func(keys string) string {
		return "join: {kubeadm: {endpoint: 'a:1', unsafeSkipCAVerification: true, " + keys + "}}"
	}
	const (
		token   = "token: aaaaaa.aaaaaaaaaaaaaaaa"
		ext4    = "host: {storage: [{devices: unused, mount: /a}]}"
		xfs     = "host: {storage: [{devices: unused, mount: /a, filesystem: xfs}]}"
		twoDisk = "host: {storage: [{devices: unused, mount: /a}, {devices: /dev/b, mount: /b}]}"
		swap    = "host: {swap: {file: /swap, size: 1Gi}}"
	)
	joined := join(token)
	withArgs := join(token + ", kubeletArgs: {v: 2}")
	newToken := join("token: bbbbbb.bbbbbbbbbbbbbbbb")
	for name, tc := range map[string]struct {
		// machine set the settings, base is the config of the last retry, and wanted that of the last update.
		machine, base, wanted string
		want                  []string
	}{
		"nothing has changed":              {joined, joined, joined, nil},
		"an update changes the flags":      {joined, joined, withArgs, []string{"join.kubeadm"}},
		"a retry changes the flags":        {joined, withArgs, withArgs, []string{"join.kubeadm"}},
		"an update takes that back":        {joined, withArgs, joined, nil},
		"a retry changes only the token":   {joined, newToken, newToken, nil},
		"a retry drops the join":           {joined, "", "", []string{"join.kubeadm", "node.name"}},
		"a retry changes a filesystem":     {ext4, xfs, xfs, []string{"host.storage"}},
		"an update undoes it, and adds":    {ext4, xfs, twoDisk, []string{"host.storage"}},
		"a retry drops swap, on this boot": {swap, "", "", []string{"host.swap"}},
	} {
		const named = "node: {name: worker}\n"
		env := envOf(parse(t, named+tc.base), parse(t, named+tc.wanted))
		if got := NotApplied(env, settingsOf(env, parse(t, named+tc.machine))); !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestSwapThatWasDroppedIsAppliedByAReboot(t *testing.T) {
	without := parse(t, "")
	env := envOf(without, without)
	has := settingsOf(env, parse(t, "host: {swap: {file: /swap, size: 1Gi}}"))
	env.BootID = "the next boot"
	if got := NotApplied(env, has); len(got) > 0 {
		t.Errorf("got %q, want nothing", got)
	}
}
