package loader

import (
	"context"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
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
			s.Redactor.Add(value)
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

// secretsIn returns the values that stand in a file where its content has references.
// A script may have added lines since.
func secretsIn(written string, content config.Text) []string {
	const mark = "\x00"
	marked, _ := content.Reveal(func(string) (string, error) { return mark, nil })
	pattern := strings.ReplaceAll(regexp.QuoteMeta(marked), mark, "(.+?)")
	if strings.HasSuffix(marked, mark) {
		pattern += "$"
	}
	template, err := regexp.Compile("(?s)" + pattern)
	if err != nil {
		return nil // it is too large for a pattern
	}
	match := template.FindStringSubmatch(written)
	if match == nil {
		return nil
	}
	return match[1:]
}
