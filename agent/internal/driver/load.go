package driver

import (
	"context"
	"errors"
	"strings"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
)

// loadConfig gets the config that a job goes by: the present one for a fresh start, and else a saved one.
func loadConfig(ctx context.Context, j *job) (*loader.Snapshot, error) {
	switch j.decision {
	case lifecycle.Fresh:
		present, err := loadPresent(ctx, j)
		if err != nil || !wouldUndoRollback(j, present) {
			return present, err
		}
		keepConfigInForce(j)
		return j.session.restore(ctx, j.deadline.set)
	case lifecycle.Update:
		return j.session.loader.Restore(ctx, loader.Stored{
			Base:      j.configs.Saved[j.record.Config],
			Update:    j.change.saved,
			OnTimeout: j.deadline.set,
		})
	default:
		return j.session.restore(ctx, j.deadline.set)
	}
}

func loadPresent(ctx context.Context, j *job) (*loader.Snapshot, error) {
	s := j.session
	s.loader.ForgetMissingTags()
	loaded, err := s.loader.Load(ctx, loader.Request{Sources: s.sources(), OnTimeout: j.deadline.set})
	j.configs.Remote = loaded.Remote
	if len(loaded.Ignored) > 0 && !errors.Is(err, loader.ErrUnconfigured) {
		s.sys.Log.Info("not for nodeboot: " + strings.Join(loaded.Ignored, "; "))
	}
	return loaded.Snapshot, err
}

// wouldUndoRollback reports whether a plain retry has loaded a config that a rollback has ruled out.
func wouldUndoRollback(j *job, present *loader.Snapshot) bool {
	isPlain := j.session.flags.From == "" && !j.session.hasNewSources()
	return isPlain && lifecycle.IsRuledOut(j.before.Update, present.Digest())
}

// keepConfigInForce turns a retry that has written nothing yet into a later boot.
func keepConfigInForce(j *job) {
	j.session.sys.Log.Warn("the present config has failed as an update, so this retry goes by the one in force")
	later := newJob(j.session, lifecycle.LaterBoot)
	j.decision = later.decision
	j.record = later.record
	j.keepsConfig = true
}
