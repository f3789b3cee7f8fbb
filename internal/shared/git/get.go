// Package git checks out a repository through go-getter, with the machine's git.
//
// go-getter hands git the environment of its own process. So it runs in a helper process, whose
// environment can hold the proxy, the CAs and the credentials of one request.
package git

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	getter "github.com/hashicorp/go-getter/v2"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// HelperCommand is the hidden command of nodeboot that calls Get.
const HelperCommand = "git-get"

// Get is the helper's work. It checks out a source without credentials or a path into a directory that does not exist.
func Get(ctx context.Context, location, dir string) error {
	source, err := uri.ParseGit(location)
	if err != nil {
		return err
	}
	client := getter.Client{
		Getters:       []getter.Getter{new(getter.GitGetter)},
		Decompressors: map[string]getter.Decompressor{},
	}
	if _, err := client.Get(ctx, &getter.Request{Src: location, Dst: dir, GetMode: getter.ModeDir}); err != nil {
		return err
	}
	if source.Ref == "" {
		return nil
	}
	// git also takes a file's name for a ref, and may take a branch that is named like a commit id.
	out, _ := exec.CommandContext(ctx, "git", "-C", dir, "rev-parse", "HEAD", source.Ref+"^{commit}").Output()
	commits := strings.Fields(string(out))
	if len(commits) != 2 || commits[0] != commits[1] || source.IsPinned() && !strings.EqualFold(commits[0], source.Ref) {
		return fmt.Errorf("fatal: the commit of the ref %s was not found", source.Ref)
	}
	return nil
}
