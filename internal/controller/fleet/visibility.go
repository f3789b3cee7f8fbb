package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	// maxOutage is how long a source may fail, for causes that pass, and still count as read all along.
	maxOutage = 30 * time.Second
	// maxLastRead is how old the last read of a source may be when the wait ends.
	maxLastRead = 5 * time.Second
)

// visibility records whether a source could be read all along. Only then is the node's silence its own.
type visibility struct {
	began    time.Time
	lastRead time.Time
	// lastErr is the failure of the latest attempt. gap is the first thing that went beyond a passing fault.
	lastErr error
	gap     error
}

// record notes one attempt to read, which succeeded if err is nil.
func (v *visibility) record(err error, now time.Time) {
	outage := now.Sub(cmp.Or(v.lastRead, v.began))
	switch {
	case v.gap != nil:
	case err != nil && !retry.IsTransient(err):
		v.gap = err
	case outage > maxOutage:
		v.gap = fmt.Errorf("no read succeeded for %v", outage.Round(time.Second))
	}
	v.lastErr = err
	if err == nil {
		v.lastRead = now
	}
}

// unreadable returns why the source was not read all along, or nil if it was.
func (v *visibility) unreadable(now time.Time) error {
	switch {
	case v.gap != nil:
		return v.gap
	case v.lastErr != nil:
		return v.lastErr
	case v.lastRead.IsZero():
		return errors.New("no read succeeded")
	case now.Sub(v.lastRead) > maxLastRead:
		return fmt.Errorf("no read succeeded for %v", now.Sub(v.lastRead).Round(time.Second))
	}
	return nil
}
