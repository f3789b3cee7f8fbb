package fleet

import (
	"errors"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

func TestVisibility(t *testing.T) {
	var (
		denied   = &transport.StatusError{Status: 403}
		busy     = &transport.StatusError{Status: 503}
		notJSON  = errors.New("it is not a Status")
		began    = time.Unix(1000, 0)
		atSecond = func(n int) time.Time { return began.Add(time.Duration(n) * time.Second) }
	)
	type read struct {
		second int
		err    error
	}
	for name, tc := range map[string]struct {
		reads    []read
		end      int
		readable bool
	}{
		"every read succeeds":         {[]read{{0, nil}, {20, nil}, {40, nil}}, 41, true},
		"a fault that passes":         {[]read{{0, nil}, {1, busy}, {2, nil}}, 3, true},
		"no read at all":              {nil, 1, false},
		"denied all along":            {[]read{{0, denied}, {1, denied}}, 1, false},
		"denied once":                 {[]read{{0, nil}, {1, denied}, {2, nil}}, 2, false},
		"an object that is no Status": {[]read{{0, notJSON}, {1, nil}}, 1, false},
		"a long outage":               {[]read{{0, nil}, {20, busy}, {31, nil}}, 31, false},
		"a late first read":           {[]read{{31, nil}}, 31, false},
		"the last read fails":         {[]read{{0, nil}, {1, busy}}, 1, false},
		"the last read hangs":         {[]read{{0, nil}}, 6, false},
	} {
		v := visibility{began: began}
		for _, r := range tc.reads {
			v.record(r.err, atSecond(r.second))
		}
		if err := v.unreadable(atSecond(tc.end)); (err == nil) != tc.readable {
			t.Errorf("%s: got %v, want readable=%v", name, err, tc.readable)
		}
	}
}
