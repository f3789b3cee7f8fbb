package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/node/archive"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/ledger"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// fileKind writes files, links and directories, and unpacks archives and repositories.
var fileKind = kind{steps: fileSteps, checks: fileChecks}

const filesKey = "host.files"

// maxPrefetchedArchive is the size up to which waiting for the server takes longer than the archive itself.
// Such archives are downloaded side by side, like any other source.
const maxPrefetchedArchive = 16 << 20

func fileSteps(env *Env) []*Step {
	var steps []*Step
	archivesAt := map[config.Path]int{}
	for _, file := range env.Config.Host.Files {
		step := applying(file.Conditional, fileStep(env, file))
		if file.IsTree() && !step.Skipped { // archives that share a path all apply
			archivesAt[file.Path]++
			step.Key = fmt.Sprintf("archive %d %s", archivesAt[file.Path], file.Path)
		}
		steps = append(steps, step)
	}
	return steps
}

func fileStep(env *Env, file config.File) *Step {
	download := downloadOf(file.Source, file.SHA256, file.Headers)
	step := &Step{
		Label:     engine.Label{Phase: cmp.Or(file.Phase, hostPhase), Name: string(file.Path)},
		Summary:   summarizeFile(file),
		Key:       "file " + string(file.Path),
		Value:     fileValue(env, file, download),
		Areas:     []state.Area{{Path: string(file.Path), Tree: file.IsTree()}},
		Forced:    true,
		identity:  file.Identity(),
		configKey: filesKey,
		reason:    bootstrap.HostSetupFailed,
		producers: config.Producers(env.Config, file.Definition),
		restarts:  file.Restarts(),
	}
	if file.Source != "" && !file.Source.IsGit() {
		step.Downloads = []*Download{download}
	}
	if file.Unpack {
		download.streamsPast = maxPrefetchedArchive
	}
	step.run = func(ctx context.Context, a *attempt) (engine.Result, error) {
		file, err := withOutputs(env, file)
		if err != nil {
			return engine.Failed, err
		}
		guard := env.Policy.Guard(env.Root)
		if err := guard.CheckEntry(file.Path); err != nil {
			return engine.Failed, err
		}
		entry := host.File{File: file, Writer: env.Facts.ID, BeforeChange: a.markRestarts()}
		entry.Record = func(changes []ledger.Change) error {
			for _, change := range changes { // they are where the links and the names of an archive really lead
				if err := guard.CheckWrite(string(change.Path)); err != nil {
					return err
				}
			}
			return env.Ledger.Record(writerOf(env, step), changes)
		}
		return done(applyFile(ctx, a, entry, download))
	}
	return step
}

// writerOf returns a step as the ledger knows it.
func writerOf(env *Env, step *Step) ledger.Writer {
	writer := ledger.Writer{Key: step.Key, Value: step.Value, Update: env.UpdateNumber}
	writer.KeepsOriginals = env.Config.Update.Prune
	writer.IsTree = slices.ContainsFunc(step.Areas, func(area state.Area) bool { return area.Tree })
	for _, unit := range step.restarts {
		writer.Restart = append(writer.Restart, string(unit))
	}
	return writer
}

func fileValue(env *Env, file config.File, download *Download) string {
	value := fields{
		"path":     string(file.Path),
		"content":  env.located(file.Content),
		"encoding": file.Encoding,
		"source":   download.located(env),
		"sha256":   strings.ToLower(file.SHA256),
		"link":     file.Link,
		"mode":     string(file.Mode),
		"owner":    file.Owner,
		"outputs":  file.OutputsDigest(),
	}
	if file.Directory {
		value["directory"] = "true"
	}
	if file.Strip > 0 {
		value["strip"] = strconv.Itoa(file.Strip)
	}
	return value.digest()
}

func summarizeFile(file config.File) string {
	source := redact.URL(file.Source.String())
	switch {
	case file.Directory:
		return "make the directory"
	case file.Link != "":
		return "link it to " + file.Link
	case file.Unpack:
		return "unpack " + source
	case file.Source.IsGit():
		repository, ref, _ := strings.Cut(file.Source.String(), "?ref=")
		return "check out " + cmp.Or(ref, "HEAD") + " of " + redact.URL(repository)
	case file.Source != "":
		return "copy " + source
	}
	return "write it"
}

func applyFile(ctx context.Context, a *attempt, file host.File, download *Download) error {
	effects := a.env.Effects
	switch {
	case file.Directory || file.Link != "":
		return effects.MakeEntry(ctx, file)
	case file.Source.IsGit():
		return applyCheckout(ctx, a, file, download)
	case file.Unpack && download.Path == "":
		return streamArchive(ctx, a, file, download)
	case file.Unpack:
		return unpackFile(ctx, a.env, file, download.Path)
	case file.Source != "":
		return effects.InstallFile(ctx, file, download.Path)
	}
	content, err := contentOf(ctx, a.env, file.File)
	if err != nil {
		return err
	}
	return effects.WriteFile(ctx, file, content)
}

// contentOf gives a secret that is the whole file as it is stored, since a key is no key without its last line break.
func contentOf(ctx context.Context, env *Env, file config.File) (content string, err error) {
	if name, isWhole := file.Content.WholeSecret(); isWhole {
		content, err = env.StoredSecret(ctx, name)
	} else {
		content, err = env.Reveal(ctx, file.Content)
	}
	if err != nil || file.Encoding == "" {
		return content, err
	}
	content, err = file.Decode(content)
	if err != nil {
		return "", fmt.Errorf("its content %w", err)
	}
	if file.Content.HasSecret() {
		env.Redactor.AddStored(content)
	}
	return content, nil
}

func unpackFile(ctx context.Context, env *Env, file host.File, path string) error {
	opened, err := env.Disk.Open(path, 0o600)
	if err != nil {
		return err
	}
	defer opened.Close()
	return env.Effects.Unpack(ctx, file, io.NewSectionReader(opened, 0, math.MaxInt64))
}

func streamArchive(ctx context.Context, a *attempt, file host.File, download *Download) error {
	var refused error
	unpack := func(content io.Reader) error {
		refused = a.env.Effects.Unpack(ctx, file, content)
		return refused
	}
	err := download.transfer(ctx, a.env.Snapshot, a.step, a.Emit, func(ctx context.Context, request fetch.Request) error {
		return a.env.Fetcher.Stream(ctx, request, a.env.Root.Path(string(file.Path)), unpack)
	})
	if err != nil && !errors.Is(refused, err) { // Stream returns a refusal as it is
		return engine.WhileDownloading(err)
	}
	return err
}

// applyCheckout installs what a git:: source names, which may turn out to be one file.
func applyCheckout(ctx context.Context, a *attempt, file host.File, download *Download) error {
	env := a.env
	scratch := env.Root.Path(layout.Downloads, "checkout")
	defer os.RemoveAll(scratch)
	if err := errors.Join(os.RemoveAll(scratch), os.MkdirAll(scratch, 0o700)); err != nil {
		return state.Failure(err)
	}
	var path string
	checkOut := func(ctx context.Context, request fetch.Request) (err error) {
		path, err = env.Fetcher.Checkout(ctx, request, scratch)
		return err
	}
	if err := download.transfer(ctx, env.Snapshot, a.step, a.Emit, checkOut); err != nil {
		return engine.WhileDownloading(err)
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.IsDir() && file.Mode != "":
		return errors.New("mode: a directory of a repository keeps its own modes")
	case info.IsDir():
		tree := archive.OfCheckout(path)
		defer tree.Close()
		return env.Effects.Unpack(ctx, file, tree)
	case file.Unpack:
		return unpackFile(ctx, env, file, path)
	case file.Mode == "" && info.Mode()&0o100 != 0:
		file.Mode = "0755"
	}
	return env.Effects.InstallFile(ctx, file, path)
}

func fileChecks(env *Env) []Check {
	if slices.ContainsFunc(config.Applying(env.Config.Host.Files), func(f config.File) bool { return f.Source.IsGit() }) {
		return []Check{needProgram("git", exec.LookPath)} // like a script, it is not confined to a root
	}
	return nil
}
