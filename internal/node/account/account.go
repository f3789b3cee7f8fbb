// Package account looks up users and groups. A static binary reads only /etc/passwd and /etc/group,
// so it asks getent about the others, such as those of LDAP.
package account

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"github.com/nodeboot/nodeboot/internal/node/program"
)

// User is an account of the machine.
type User struct {
	Name, Home string
	UID, GID   int
	// Groups are all that it is in.
	Groups []int
}

// Owner reads USER or USER:GROUP. What is not given is -1, but a user's name implies that user's group.
func Owner(ctx context.Context, runner program.Runner, owner string) (uid, gid int, err error) {
	name, group, _ := strings.Cut(owner, ":")
	uid, gid = -1, -1
	if number, err := strconv.Atoi(name); err == nil {
		uid = number
	} else if name != "" {
		found, _, err := findUser(ctx, runner, name)
		if err != nil {
			return 0, 0, err
		}
		uid, gid = found.UID, found.GID
	}
	if group != "" {
		gid, err = findGroup(ctx, runner, group)
	}
	return uid, gid, err
}

// ToRunAs reads USER or USER:GROUP. A number needs no account: its group is then the same number, and its home is /.
func ToRunAs(ctx context.Context, runner program.Runner, account string) (User, error) {
	name, group, _ := strings.Cut(account, ":")
	found, local, err := findUser(ctx, runner, name)
	number, notANumber := strconv.Atoi(name)
	switch {
	case err == nil:
		found.Groups, err = groupsOf(ctx, runner, found.Name, local)
	case notANumber == nil:
		found, err = User{Name: name, Home: "/", UID: number, GID: number}, nil
	}
	if err == nil && group != "" {
		found.GID, err = findGroup(ctx, runner, group)
	}
	return found, err
}

// findUser also returns the entry of /etc/passwd, or nil for a user from elsewhere.
func findUser(ctx context.Context, runner program.Runner, name string) (User, *user.User, error) {
	lookup := user.Lookup
	if _, err := strconv.Atoi(name); err == nil {
		lookup = user.LookupId
	}
	local, _ := lookup(name)
	entry := local
	if local == nil {
		fields := getent(ctx, runner, "passwd", name)
		if len(fields) < 6 {
			return User{}, nil, fmt.Errorf("there is no user %q", name)
		}
		entry = &user.User{Username: fields[0], Uid: fields[2], Gid: fields[3], HomeDir: fields[5]}
	}
	uid, badUID := strconv.Atoi(entry.Uid)
	gid, badGID := strconv.Atoi(entry.Gid)
	return User{Name: entry.Username, Home: entry.HomeDir, UID: uid, GID: gid}, local, errors.Join(badUID, badGID)
}

func findGroup(ctx context.Context, runner program.Runner, name string) (int, error) {
	if number, err := strconv.Atoi(name); err == nil {
		return number, nil
	}
	if local, err := user.LookupGroup(name); err == nil {
		return strconv.Atoi(local.Gid)
	}
	fields := getent(ctx, runner, "group", name)
	if len(fields) < 3 {
		return 0, fmt.Errorf("there is no group %q", name)
	}
	return strconv.Atoi(fields[2])
}

// getent returns the fields of an entry, or none.
func getent(ctx context.Context, runner program.Runner, database, name string) []string {
	line, _ := runner.Output(ctx, "getent", database, "--", name)
	return strings.Split(line, ":")
}

func groupsOf(ctx context.Context, runner program.Runner, name string, local *user.User) ([]int, error) {
	text, err := runner.Output(ctx, "id", "-G", "--", name)
	ids := strings.Fields(text)
	if err != nil && local != nil {
		ids, err = local.GroupIds()
	}
	var groups []int
	for _, id := range ids {
		if number, err := strconv.Atoi(id); err == nil {
			groups = append(groups, number)
		}
	}
	return groups, err
}

// Credential returns what makes a process this user's. It is nil if this process is that user's already.
func (u User) Credential() *syscall.Credential {
	if u.UID == os.Geteuid() && u.GID == os.Getegid() {
		return nil
	}
	credential := &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID)}
	for _, group := range u.Groups {
		credential.Groups = append(credential.Groups, uint32(group))
	}
	return credential
}

// Env returns the variables that a login would set.
func (u User) Env() []string {
	return []string{"HOME=" + u.Home, "USER=" + u.Name, "LOGNAME=" + u.Name}
}
