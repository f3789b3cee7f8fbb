package doctor

import (
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/status"
	"github.com/nodeboot/nodeboot/internal/node/bundle"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
)

// secretsTimeout is short, since a failure's report may be waiting for the bundle.
const secretsTimeout = 2 * time.Second

var collectedUnits = []string{"nodeboot*", "cloud-*", "kubelet", "containerd", "docker", "nodeadm*"}

// CollectNode is Collect for the config in force. It leaves out what is damaged
// or out of reach, since that is when a bundle is wanted most.
func CollectNode(ctx context.Context, w io.Writer, node loader.Node) error {
	files := &status.Files{Disk: node.Disk, Root: node.Root}
	store, _ := state.Open(node.Disk, node.Root)
	if _, err := files.ReadStatus(); errors.Is(err, status.ErrNoStatus) && store.Instance() == "" {
		return err
	}
	record := store.Journal.Record()
	configs := store.Configs()
	restoring, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	l := loader.New(node, cloud.Facts(record.Machine.Facts), record)
	snapshot, _ := l.Restore(restoring, loader.InForce(record, configs))
	return Collect(ctx, w, snapshot, configs.Secrets)
}

// Collect writes one redacted tar.gz of the Status, the events, the steps' logs, the config and the journals.
func Collect(ctx context.Context, w io.Writer, snapshot *loader.Snapshot, secrets state.Secrets) error {
	// Other programs' journals may hold any declared secret, and not only those that were handed out.
	declared := slices.Collect(maps.Values(snapshot.Config.Secrets))
	secrets.Locations = slices.Compact(slices.Sorted(slices.Values(slices.Concat(secrets.Locations, declared))))
	snapshot.RecallSecrets(ctx, secrets, secretsTimeout)

	root := snapshot.Root
	b := bundle.New(w, snapshot.Redactor)
	for _, file := range []string{layout.StatusFile, layout.ErrorFile, layout.EventsFile, layout.FailedUpdateLog} {
		b.AddFile(path.Base(file), root.Path(file))
	}
	b.Add("config.json", snapshot.Base.Masked())
	if snapshot.Wanted != snapshot.Base {
		b.Add("config-of-last-update.json", snapshot.Wanted.Masked())
	}
	for _, unit := range collectedUnits {
		journal, _ := program.Runner{Root: root}.Output(ctx, "journalctl",
			"--unit="+unit, "--lines=2000", "--output=short-iso-precise", "--no-pager", "--quiet")
		if strings.HasPrefix(unit, "nodeadm") {
			journal = nodeadm.WithoutUserData(journal)
		}
		if journal != "" {
			b.Add("journal/"+strings.TrimRight(unit, "-*")+".log", []byte(journal+"\n"))
		}
	}
	logs, _ := snapshot.Disk.List(root.Path(layout.StepLogs))
	for _, name := range logs {
		b.AddFile("steps/"+name, root.Path(layout.StepLogs, name))
	}
	return b.Close()
}
