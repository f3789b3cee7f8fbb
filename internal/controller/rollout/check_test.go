package rollout

import (
	"fmt"
	"slices"
	"testing"

	"github.com/nodeboot/nodeboot/fetch"
)

func TestWhichChangesNeedANewNode(t *testing.T) {
	const header = "apiVersion: nodeboot/v1\n"
	include := func(digit int) string {
		return fmt.Sprintf("include: [{source: 'https://a.test/c', sha256: '%064d', headers: {A: b}}]", digit)
	}
	for _, tc := range []struct {
		old, next string
		want      []string
	}{
		{"env: {A: b}", "env: {A: c}", nil},
		{"env: {A: b}", "actions: {preinstall: [{run: 'true'}]}", []string{"actions"}},
		{include(1), include(1) + "\nenv: {A: c}", nil},
		{include(1), include(2), []string{anySection}},
	} {
		r := &Rollout{Channel: Channel{URL: channelURL}, Fetcher: fetch.New(fetch.Options{})}
		next, err := r.checkNew(t.Context(), Config{"next", []byte(header + tc.next)})
		if err != nil {
			t.Fatal(err)
		}
		got := r.sectionsForNewNodes(t.Context(), Config{"old", []byte(header + tc.old)}, next)
		if !slices.Equal(got, tc.want) {
			t.Errorf("from %s to %s: got %q, want %q", tc.old, tc.next, got, tc.want)
		}
	}
}
