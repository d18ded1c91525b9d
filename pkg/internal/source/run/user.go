package run

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// An identity is whom the command runs as.
type identity struct {
	UID, GID int
	Groups   []int
	Name     string
	Home     string
}

func (id identity) rights() nofollow.User {
	return nofollow.User{UID: id.UID, GID: id.GID, Groups: id.Groups}
}

// caller returns the user who ran sudo, or else the one who runs this.
func caller() (identity, error) {
	if os.Geteuid() != 0 {
		return identity{UID: os.Geteuid(), GID: os.Getegid(), Home: cmp.Or(os.Getenv("HOME"), "/")}, nil
	}
	if os.Getenv("SUDO_UID") == "" {
		return identity{GID: os.Getgid(), Name: "root", Home: cmp.Or(os.Getenv("HOME"), "/root")}, nil
	}
	uid, err := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 31)
	if err != nil {
		return identity{}, fmt.Errorf("SUDO_UID is not a user id: %w", err)
	}
	id := identity{UID: int(uid), GID: int(uid), Name: os.Getenv("SUDO_USER"), Home: os.Getenv("SUDO_HOME")}
	// A user from a directory service may be unknown here, and then keeps one group.
	if u, err := user.LookupId(strconv.Itoa(id.UID)); err == nil {
		id.Name, id.Home = u.Username, cmp.Or(id.Home, u.HomeDir)
		id.GID, _ = strconv.Atoi(u.Gid)
		groups, _ := u.GroupIds()
		for _, group := range groups {
			if gid, err := strconv.Atoi(group); err == nil {
				id.Groups = append(id.Groups, gid)
			}
		}
	}
	if gid, err := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 31); err == nil {
		id.GID = int(gid)
	}
	id.Home = cmp.Or(id.Home, os.Getenv("HOME"), "/")
	return id, nil
}

// Variables that usually hold a credential, or lead to something that acts for the user.
var sensitive = regexp.MustCompile(`(?i)TOKEN($|_)|SECRET|PASSW(OR)?D|CREDENTIAL|(^|_)(API_?KEY|KEY|AUTH|PAT)$|ACCESS_KEY|` +
	`^(SSH_AUTH_SOCK|SSH_AGENT_PID|GPG_AGENT_INFO|DBUS_SESSION_BUS_ADDRESS|DOCKER_HOST|KUBECONFIG|DATABASE_URL|` +
	`DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR|TMUX|TMPDIR)$`)

// environment returns the command's variables. Each of extra is NAME=VALUE, or
// a NAME to pass on though it would be hidden. Of two for one name, the later wins.
func environment(id identity, sandboxed bool, extra []string) []string {
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return strings.HasPrefix(name, "SUDO_") || sandboxed && sensitive.MatchString(name) && !slices.Contains(extra, name)
	})
	set := func(name, value string) {
		env = append(slices.DeleteFunc(env, func(pair string) bool { return strings.HasPrefix(pair, name+"=") }), name+"="+value)
	}
	set("HOME", id.Home)
	if id.Name != "" {
		set("USER", id.Name)
		set("LOGNAME", id.Name)
	}
	for _, pair := range extra {
		if name, value, ok := strings.Cut(pair, "="); ok {
			set(name, value)
		}
	}
	return env
}
