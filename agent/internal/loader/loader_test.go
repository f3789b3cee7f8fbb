package loader

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// withoutTags is a metadata service that shows no tags, beside an API of EC2 that fails.
type withoutTags struct {
	Metadata
	apiErr error
}

func (m withoutTags) Tag(context.Context, string) (string, error) {
	return "", cloud.HiddenTagsError{Cause: m.apiErr}
}

func TestATagThatCannotBeSeenHasTheReasonOfItsCause(t *testing.T) {
	denied := &transport.StatusError{Status: http.StatusForbidden, Code: "UnauthorizedOperation"}
	throttled := &transport.StatusError{Status: http.StatusServiceUnavailable, Code: "RequestLimitExceeded"}
	for name, tc := range map[string]struct {
		keys   string
		apiErr error
		reason bootstrap.Reason
		hint   string
	}{
		"denied":    {"env: {A: $(tag.a)}", denied, bootstrap.ConfigInvalid, "ec2:DescribeTags"},
		"throttled": {"env: {A: $(tag.a)}", throttled, bootstrap.MetadataUnavailable, "throttled"},
		"a typo beside a reporter that is off": {
			"evn: {}\nreport: [{s3: s3://boot/$(tag.a)}]", throttled, bootstrap.ConfigInvalid, "Fix the config",
		},
	} {
		node := NewNode(layout.Root(t.TempDir()), cloud.None, slog.New(slog.DiscardHandler))
		node.Metadata = withoutTags{apiErr: tc.apiErr}
		piped := state.Source{Piped: true, Data: []byte("apiVersion: nodeboot/v1\n" + tc.keys)}
		_, err := New(node, cloud.Facts{ID: "i-1"}, state.Record{}).Load(t.Context(), Request{Sources: state.Sources{piped}})
		got := bootstrap.AsFailure(err, "")
		if got.Reason != tc.reason || !strings.Contains(got.Hint, tc.hint) {
			t.Errorf("%s: got %s with the hint %q, want %s with %q", name, got.Reason, got.Hint, tc.reason, tc.hint)
		}
	}
}
