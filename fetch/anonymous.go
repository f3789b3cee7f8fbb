package fetch

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// orAnonymous reads a source with the machine's identity. After an error for which mayBePublic
// holds, it makes one attempt without, and stays with that if it works. Otherwise the first error stands.
func orAnonymous(signed, anonymous opener, mayBePublic func(error) bool) opener {
	var isPrivate, isPublic atomic.Bool
	return func(ctx context.Context, cond condition) (*reply, error) {
		if isPublic.Load() {
			return anonymous(ctx, cond)
		}
		reply, signedErr := signed(ctx, cond)
		if signedErr == nil || !mayBePublic(signedErr) || isPrivate.Load() {
			return reply, signedErr
		}
		reply, err := anonymous(ctx, cond)
		switch {
		case err == nil || retry.Status(err) == http.StatusNotModified:
			isPublic.Store(true)
			return reply, err
		case retry.IsTransient(err) && !retry.IsTransient(signedErr):
			return nil, err // it has not said yet whether the source is public
		case !retry.IsTransient(err):
			isPrivate.Store(true)
		}
		return nil, signedErr
	}
}
