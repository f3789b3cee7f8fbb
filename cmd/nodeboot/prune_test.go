package main

import (
	"os"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
)

const prunes = "update: {prune: true}\n"

// newWithFiles boots a node without prune, whose image has /srv/image.
func newWithFiles(t *testing.T, entries func(*trial) []string) *trial {
	n := newTrial(t, "include: [s3://boot/v.yaml]")
	n.write("/srv/image", "image")
	n.publish(hostFiles(entries(n)...))
	n.exits(0, "run")
	return n
}

func TestPruneRemovesWhatNodebootMadeAndRestoresWhatItReplaced(t *testing.T) {
	n := newWithFiles(t, func(n *trial) []string {
		return []string{
			"{path: /srv/image, content: ours}",
			"{path: /srv/a/b/file, content: ours}",
			"{path: /srv/link, link: image}",
			"{path: /srv/empty, directory: true}",
			"{path: /srv/stays, content: ours}",
			putTar(n, "one.tar", "/srv/x/tree", "a", "one", "sub/b", "one"),
		}
	})
	all := srv(n)
	n.publish(hostFiles("{path: /srv/stays, content: ours}"))
	n.exits(0, "update")
	checkEqual(t, "the files without prune", srv(n), all)

	n.publish(prunes + hostFiles("{path: /srv/stays, content: ours}"))
	n.exits(0, "update")
	checkEqual(t, "the files", srv(n), "image=image stays=ours")
	n.updated(bootstrap.UpdateDone)
	n.idles(0)
}

func TestPruneRemovesMembersThatHaveLeftAnArchive(t *testing.T) {
	n := newWithFiles(t, func(n *trial) []string {
		return []string{putTar(n, "one.tar", "/srv/tree", "a", "one", "old/b", "one")}
	})
	n.write("/srv/tree/mine", "mine")
	entry := putTar(n, "two.tar", "/srv/tree", "a", "two", "c", "two")
	n.publish(prunes + hostFiles(entry))
	n.exits(0, "update")
	checkEqual(t, "the files", srv(n), "image=image tree/755 tree/a=two tree/c=two tree/mine=mine")

	putTar(n, "two.tar", "/srv/tree", "a", "three")
	n.exits(0, "update", "--force")
	checkEqual(t, "the files after --force", srv(n), "image=image tree/755 tree/a=three tree/mine=mine")
}

func TestPruneKeepsWhatOthersHaveChangedOrAdded(t *testing.T) {
	n := newWithFiles(t, func(n *trial) []string {
		return []string{
			"{path: /srv/edited, content: ours}",
			"{path: /srv/image, content: ours}",
			"{path: /srv/data, directory: true}",
			putTar(n, "one.tar", "/srv/tree", "edited", "ours"),
		}
	})
	written, err := os.Stat(n.root.Path("/srv/edited"))
	must(t, err)
	must(t, os.Chtimes(n.write("/srv/edited", "mine"), written.ModTime(), written.ModTime()))
	n.write("/srv/image", "mine")
	n.write("/srv/tree/edited", "mine")
	added := n.write("/srv/data/added", "mine")
	n.publish(prunes)
	contains(t, n.exits(0, "update"), "/srv/edited stays as it is: it has changed since nodeboot wrote it")
	checkEqual(t, "the files", srv(n), "data/755 data/added=mine edited=mine image=mine tree/755 tree/edited=mine")

	must(t, os.Remove(added))
	n.exits(0, "update", "--force")
	omits(t, srv(n), "data")
}

func TestPruneKeepsAFileThatTheConfigHasUnderAnotherName(t *testing.T) {
	n := newWithFiles(t, func(*trial) []string { return []string{"{path: /srv/real/file, content: ours}"} })
	must(t, os.Symlink("real", n.root.Path("/srv/alias")))
	n.publish(prunes + hostFiles("{path: /srv/alias/file, content: ours}"))
	n.exits(0, "update")
	checkEqual(t, "the file", n.read("/srv/real/file"), "ours")
}

func TestPruneKeepsAFileWhoseOriginalWasTooLargeToKeep(t *testing.T) {
	n := newTrial(t, "include: [s3://boot/v.yaml]")
	n.write("/srv/large", strings.Repeat("x", 2<<20))
	n.publish(hostFiles("{path: /srv/large, content: ours}"))
	n.exits(0, "run")
	n.publish(prunes)
	contains(t, n.exits(0, "update"), "there is no backup")
	checkEqual(t, "the files", srv(n), "large=ours")
}

func TestARetryPrunesTooAndNamesTheUnitOfAPrunedFile(t *testing.T) {
	n := newWithFiles(t, func(*trial) []string { return []string{"{path: /srv/conf, content: ours, restart: [app]}"} })
	n.publish(prunes)
	contains(t, n.exits(0, "run", "--retry"), "app.service is not restarted")
	checkEqual(t, "the files", srv(n), "image=image")
}

func TestPruneKeepsAMemberThatARemovedEntryHadReplacedThroughALink(t *testing.T) {
	n := newTrial(t, "include: [s3://boot/v.yaml]")
	n.write("/srv/real/image", "image")
	must(t, os.Symlink("real", n.root.Path("/srv/alias")))
	archive := putTar(n, "one.tar", "/srv/real", "conf", "member")
	n.publish(prunes + hostFiles(archive, "{path: /srv/alias/conf, content: override}"))
	n.exits(0, "run")
	n.publish(prunes + hostFiles(archive))
	n.exits(0, "update")
	contains(t, srv(n), "real/conf=")
}
