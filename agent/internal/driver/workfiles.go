package driver

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// workFiles keeps the downloads and the logs of steps in line with a plan.
// It ignores errors: a file that stays costs only room, and one that is missing is fetched again.
//
// A download for every boot is synced. Any other is not, so its name ends in a mark
// of the boot until a sync has covered it, and no later boot uses what a power cut has emptied.
type workFiles struct {
	session   *session
	plan      steps.Plan
	selection steps.Selection
}

func (w *workFiles) downloadPath(name string) string {
	return w.session.sys.Root.Path(layout.Downloads, name)
}

func (w *workFiles) bootMark() string {
	sum := sha256.Sum256([]byte(w.session.boot))
	return fmt.Sprintf(".boot-%x", sum[:6])
}

func (w *workFiles) list(dir string) []string {
	names, _ := w.session.sys.Disk.List(w.session.sys.Root.Path(dir))
	return names
}

func (w *workFiles) remove(path string) { _ = w.session.sys.Disk.Remove(path) }

// prune removes all downloads but those for every boot, and if asked those of the steps that are due.
// It also removes the temporary files of a process that was killed.
func (w *workFiles) prune(keepDue bool) {
	w.removeDownloads(func(step *steps.Step) bool {
		isNeeded := step != nil && (step.EveryBoot || keepDue && w.selection.Due[step.Key])
		return !isNeeded
	})
	for _, file := range []string{layout.Journal, layout.SavedConfig, layout.Kubeconfig, layout.ErrorFile} {
		w.removeTemporaries(file)
	}
}

func (w *workFiles) removeTemporaries(file string) {
	dir, name := filepath.Split(file)
	for _, found := range w.list(dir) {
		if strings.HasPrefix(found, "."+name) {
			w.remove(w.session.sys.Root.Path(dir, found))
		}
	}
}

// dropDueDownloads has the steps that are due, but those of every boot, fetch their sources anew.
func (w *workFiles) dropDueDownloads() {
	w.removeDownloads(func(step *steps.Step) bool {
		return step != nil && w.selection.Due[step.Key] && !step.EveryBoot
	})
}

// removeDownloads removes the downloads of the steps that match. The step is nil for one that is not in the plan.
func (w *workFiles) removeDownloads(matches func(*steps.Step) bool) {
	owners := map[string]*steps.Step{}
	for _, step := range w.plan {
		for i := range step.Downloads {
			owners[step.DownloadName(i)] = step
		}
	}
	mark := w.bootMark()
	for _, name := range w.list(layout.Downloads) {
		if matches(owners[strings.TrimSuffix(name, mark)]) {
			w.remove(w.downloadPath(name))
		}
	}
}

func (w *workFiles) dropDownloads(step *steps.Step) {
	for _, download := range step.Downloads {
		if download.Path != "" {
			w.remove(download.Path)
		}
	}
}

// promoteDownloads keeps this boot's downloads for the next. A sync must have covered them.
func (w *workFiles) promoteDownloads() {
	for _, name := range w.list(layout.Downloads) {
		if final, unsynced := strings.CutSuffix(name, w.bootMark()); unsynced {
			_ = w.session.sys.Disk.Rename(w.downloadPath(name), w.downloadPath(final))
		}
	}
}

// moveLogs keeps each log with its step when a new config gives that another id, and removes the others.
func (w *workFiles) moveLogs(before state.Steps) {
	const suffix = ".moving"
	root := w.session.sys.Root
	files := w.session.sys.Disk
	destinations := map[string]string{}
	for _, step := range w.plan {
		if earlier := before[step.Key]; earlier.ID != "" {
			destinations[root.StepLog(earlier.ID)] = root.StepLog(step.ID)
		}
	}
	var moved []string
	for _, name := range w.list(layout.StepLogs) {
		path := root.Path(layout.StepLogs, name)
		switch destination, hasStep := destinations[path]; {
		case !hasStep && strings.HasSuffix(name, ".log"):
			w.remove(path)
		case hasStep && destination != path && files.Rename(path, destination+suffix) == nil:
			moved = append(moved, destination)
		}
	}
	for _, destination := range slices.Sorted(slices.Values(moved)) {
		_ = files.Rename(destination+suffix, destination)
	}
}

// keepFailedLog moves the log of the step that has failed an update out of the way of its rollback,
// whose steps have the same ids, and has the failure say where it is.
func keepFailedLog(rollback *job) {
	update := rollback.record.Update
	sys := rollback.session.sys
	if update.Rollbacks > 1 || update.Last.Error == nil {
		return
	}
	failure := *update.Last.Error
	kept := sys.Root.Path(layout.FailedUpdateLog)
	hint := "See its output in " + kept
	if sys.Disk.Rename(sys.Root.StepLog(failure.Detail.StepID), kept) != nil {
		hint = failure.Detail.Reason.Remedy()
		_ = sys.Disk.Remove(kept) // that of an earlier update
	}
	if strings.Contains(failure.Detail.Hint, "nodeboot logs") {
		failure.Detail.Hint = hint
	}
	update.Last.Error = &failure
}
