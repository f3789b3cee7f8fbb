package loader

import (
	"context"
	"regexp"
	"slices"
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

const (
	// mark stands for a secret in a file's content.
	mark = "\x00"
	// maxGrowth is how much larger than its content a file may be, and still be taken for ours.
	maxGrowth = 256 << 10
	// minLine spares lines such as a closing brace, as the redactor does for the lines of a secret.
	minLine = 8
	// minValue spares a number or a flag on a new line that only looks like one with a secret.
	minValue = 6
)

// secretsIn returns the text in a file that may be the secrets which its content refers to.
// A secret may have several lines, and a script may have edited the file, so it errs towards too much.
func secretsIn(written string, content config.Text) []string {
	template, _ := content.Reveal(func(string) (string, error) { return mark, nil })
	if len(written) > len(template)+maxGrowth {
		return nil
	}
	found := match("(?s)^"+patternOf(template, "(.+?)")+"$", written)
	known := map[string]bool{}
	var withSecret []string
	for line := range strings.SplitSeq(template, "\n") {
		known[line] = true
		if strings.Contains(line, mark) && strings.Trim(line, mark+" \t") != "" {
			withSecret = append(withSecret, patternOf(strings.TrimSpace(line), "(.+)"))
		}
	}
	found = append(found, secretsInLines(strings.Split(written, "\n"), known, withSecret)...)
	slices.Sort(found)
	return slices.Compact(found)
}

// secretsInLines looks at each line that the content does not have. It returns nothing for a file that is another one.
func secretsInLines(lines []string, known map[string]bool, withSecret []string) []string {
	var found []string
	isOurs := false
	for _, line := range lines {
		if known[line] {
			isOurs = isOurs || strings.TrimSpace(line) != ""
			continue
		}
		var values []string
		for _, pattern := range withSecret {
			values = append(values, match(pattern, line)...)
		}
		isOurs = isOurs || len(values) > 0
		if len(values) == 0 && len(strings.TrimSpace(line)) >= minLine {
			values = []string{line}
		}
		found = append(found, slices.DeleteFunc(values, isTooShort)...)
	}
	if !isOurs {
		return nil
	}
	return found
}

func isTooShort(value string) bool { return len(strings.TrimSpace(value)) < minValue }

func patternOf(template, secret string) string {
	return strings.ReplaceAll(regexp.QuoteMeta(template), mark, secret)
}

// match returns the groups of a pattern, or nil.
func match(pattern, text string) []string {
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil // it is too large for a pattern
	}
	groups := compiled.FindStringSubmatch(text)
	if groups == nil {
		return nil
	}
	return groups[1:]
}
