package ledger

import "testing"

var (
	nothingThere = Stamp{}
	original     = Stamp{Kind: File, Mode: 0o644, Size: 3, Modified: 1, Sum: "original"}
	ours         = Stamp{Kind: File, Mode: 0o644, Size: 3, Modified: 2, Sum: "ours"}
	touched      = Stamp{Kind: File, Mode: 0o644, Size: 3, Modified: 9, Sum: "ours"}
	edited       = Stamp{Kind: File, Mode: 0o644, Size: 3, Modified: 2, Sum: "edited"}
	chmodded     = Stamp{Kind: File, Mode: 0o600, Size: 3, Modified: 2, Sum: "ours"}
	member       = Stamp{Kind: File, Mode: 0o644, Size: 3, Modified: 2}
	editedMember = Stamp{Kind: File, Mode: 0o644, Size: 3, Modified: 9}
	aLink        = Stamp{Kind: link, Sum: "ours"}
	aDevice      = Stamp{Kind: other}
	openDir      = Stamp{Kind: dir, Mode: 0o755}
	privateDir   = Stamp{Kind: dir, Mode: 0o700}
)

func TestWhatAPruneAndAnUndoDo(t *testing.T) {
	const kept = "backup"
	for name, tc := range map[string]struct {
		had         Stamp
		backup      string
		made, now   Stamp
		prune, undo action
	}{
		"a new file":                         {nothingThere, "", ours, ours, remove, remove},
		"a new file, touched":                {nothingThere, "", ours, touched, remove, remove},
		"a new file, edited":                 {nothingThere, "", ours, edited, keepChanged, keepChanged},
		"a new file, with another mode":      {nothingThere, "", ours, chmodded, keepChanged, keepChanged},
		"a new file, now a link":             {nothingThere, "", ours, aLink, keepChanged, keepChanged},
		"a new file, now a directory":        {nothingThere, "", ours, openDir, keepChanged, keepChanged},
		"a new file, deleted":                {nothingThere, "", ours, nothingThere, nothing, nothing},
		"a member":                           {nothingThere, "", member, member, remove, remove},
		"a member, edited":                   {nothingThere, "", member, editedMember, keepChanged, keepChanged},
		"a member of the same size and time": {member, kept, member, member, restore, restore},
		"a replaced file":                    {original, kept, ours, ours, restore, restore},
		"a replaced file, edited":            {original, kept, ours, edited, keepChanged, restore},
		"a replaced file, deleted":           {original, kept, ours, nothingThere, restore, restore},
		"a replaced file, now a dir":         {original, kept, ours, openDir, keepChanged, keepChanged},
		"a replaced file, no backup":         {original, "", ours, ours, keepNoBackup, keepNoBackup},
		"a replaced device":                  {aDevice, "", ours, ours, keepNoBackup, keepNoBackup},
		"a write that never happened":        {original, kept, ours, original, nothing, nothing},
		"a pruned file":                      {ours, kept, nothingThere, nothingThere, restore, restore},
		"a new directory":                    {nothingThere, "", openDir, privateDir, remove, remove},
		"a new directory, now a file":        {nothingThere, "", openDir, ours, keepChanged, keepChanged},
		"a directory that was there":         {openDir, "", openDir, openDir, nothing, nothing},
		"a directory's mode":                 {openDir, "", privateDir, privateDir, nothing, restoreDir},
		"a directory's mode, by others":      {openDir, "", openDir, privateDir, nothing, nothing},
		"a pruned directory":                 {openDir, "", nothingThere, nothingThere, nothing, restoreDir},
	} {
		h := holding{first: Change{Had: tc.had, Backup: tc.backup}, made: []Stamp{tc.made}}
		if got := decidePrune(h, tc.now); got != tc.prune {
			t.Errorf("%s: a prune decides %q, want %q", name, got, tc.prune)
		}
		if got := decideUndo(h, tc.now); got != tc.undo {
			t.Errorf("%s: an undo decides %q, want %q", name, got, tc.undo)
		}
	}
}
