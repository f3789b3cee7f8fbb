package steps

import "time"

// The default pause between attempts starts at the first, and doubles up to the second.
const (
	firstRetryDelay = 2 * time.Second
	maxRetryDelay   = 30 * time.Second
)

type retryFunc = func(failures int) (pause time.Duration, again bool)

// retrying follows the keys retries and retryDelay, the second of which may be nil.
func retrying(retries int, delay *time.Duration) retryFunc {
	return func(failures int) (time.Duration, bool) {
		again := failures <= retries
		if delay != nil {
			return *delay, again
		}
		pause := firstRetryDelay
		for i := 1; i < failures && pause < maxRetryDelay; i++ {
			pause *= 2
		}
		return min(pause, maxRetryDelay), again
	}
}
