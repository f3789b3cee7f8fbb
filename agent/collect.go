package agent

import (
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/bundle"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Collect writes one redacted tar.gz of the Status, the events, the steps'
// logs, the config in use and the journals that bear on a bootstrap. It takes no lock.
func Collect(ctx context.Context, options Options, w io.Writer) error {
	n, err := newNode(options)
	if err != nil {
		return err
	}
	status, err := readStatus(n.root)
	if errors.Is(err, ErrNoStatus) {
		return err
	}
	// What is damaged or out of reach is left out: that is when a bundle is wanted most.
	n.facts.ID = status.InstanceID
	_ = n.readState()
	inUse, _ := config.Merge(n.saved.Documents, nil)
	if n.saved.Updated != nil {
		next, _ := config.Merge(n.saved.Updated, nil)
		n.hide(next)
		inUse = inUse.UpdatedBy(next)
	}
	n.adopt(inUse)
	reading, cancel := context.WithTimeout(ctx, examTime)
	defer cancel()
	_ = n.connect(reading)
	return n.collect(ctx, w)
}

// collect first reads every declared secret, since other programs' journals may hold any of them.
func (n *node) collect(ctx context.Context, w io.Writer) error {
	n.learnSecrets(ctx, slices.Collect(maps.Keys(n.config().Secrets)), 2*time.Second)

	b := bundle.New(w, n.redactor)
	for _, file := range []string{layout.StatusFile, layout.ErrorFile, layout.EventsFile} {
		b.AddFile(path.Base(file), n.root.Path(file))
	}
	b.Add("config.json", n.config().Masked())
	if n.saved.Updated != nil {
		update, _ := config.Merge(n.saved.Updated, nil)
		b.Add("config-of-last-update.json", update.Masked())
	}
	for _, unit := range []string{"nodeboot*", "cloud-*", "kubelet", "containerd", "docker", "nodeadm*"} {
		journal, _ := program.Runner{Root: n.root}.Output(ctx, "journalctl", "--unit="+unit, "--lines=2000", "--output=short-iso-precise", "--no-pager", "--quiet")
		if journal != "" {
			b.Add("journal/"+strings.TrimRight(unit, "-*")+".log", []byte(journal+"\n"))
		}
	}
	logs, _ := os.ReadDir(n.root.Path(layout.StepLogs))
	for _, log := range logs {
		b.AddFile("steps/"+log.Name(), n.root.Path(layout.StepLogs, log.Name()))
	}
	return b.Close()
}
