package loader

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// RecallSecrets reads secrets only in order to hide them: a step may print what an earlier process
// left on the machine. It passes over those that cannot be read in time, so that no outage fails a later boot.
func (s *Snapshot) RecallSecrets(ctx context.Context, secrets state.Secrets, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(retry.WithNotice(ctx, func(error) {}), timeout)
	defer cancel()
	for _, literal := range secrets.Literals {
		s.Redactor.Add(literal)
	}
	var all sync.WaitGroup
	for _, location := range secrets.Locations {
		all.Go(func() {
			value, _ := s.ReadSecret(ctx, location)
			s.Redactor.AddStored(strings.TrimPrefix(value, "\ufeff"))
		})
	}
	for _, file := range secrets.Files {
		all.Go(func() {
			path := s.Root.Path(string(file.Path))
			written, _ := blocking.Call(ctx, 0, func() ([]byte, error) { return s.Disk.Read(path) })
			for _, value := range secretsIn(string(written), file.Content) {
				s.Redactor.Add(value)
			}
		})
	}
	all.Wait()
}
