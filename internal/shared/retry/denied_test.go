package retry

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

type refusal struct {
	status int
	code   string
}

func (r refusal) Error() string       { return r.code }
func (r refusal) HTTPStatusCode() int { return r.status }
func (r refusal) ErrorCode() string   { return r.code }

func TestHowLongARefusalIsRetried(t *testing.T) {
	accessDenied := Denied(refusal{403, "AccessDenied"})
	for name, tc := range map[string]struct {
		err   error
		grace time.Duration
		want  time.Duration
	}{
		"denied":                       {accessDenied, 0, 0},
		"denied within the grace":      {accessDenied, time.Second, AccessTimeout},
		"denied for good":              {Permanent(accessDenied), time.Minute, 0},
		"refused by another server":    {refusal{403, ""}, time.Minute, 0},
		"an expired token":             {refusal{400, "ExpiredToken"}, 0, AccessTimeout},
		"an expired token, in JSON":    {refusal{400, "ExpiredTokenException"}, 0, AccessTimeout},
		"throttled, by the SDK's list": {refusal{400, "TooManyRequestsException"}, 0, DefaultTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			ctx := WithGrace(context.Background(), began.Add(tc.grace))
			_ = Do(ctx, DefaultTimeout, func() error { return tc.err })
			if took := time.Since(began); took < tc.want || took > tc.want+maxPause || tc.want == 0 && took > 0 {
				t.Errorf("%s: retried for %v, want %v", name, took, tc.want)
			}
		})
	}
}

func TestADenialAfterAnOutageStillGetsItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		err := Do(WithGrace(context.Background(), began.Add(time.Minute)), DefaultTimeout, func() error {
			switch elapsed := time.Since(began); {
			case elapsed < 20*time.Second:
				return refusal{status: 503}
			case elapsed < 28*time.Second:
				return Denied(refusal{status: 403})
			}
			return nil
		})
		if err != nil {
			t.Errorf("got %v, want success", err)
		}
	})
}
