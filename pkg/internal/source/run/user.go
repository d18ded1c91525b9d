package run

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// An identity is whom the command runs as.
type identity struct {
	UID, GID int
	Groups   []int
	Name     string
	Home     string
	Shell    string
	isListed bool // /etc/passwd has it, with that home
}

func (id identity) rights() nofollow.User {
	return nofollow.User{UID: id.UID, GID: id.GID, Groups: id.Groups}
}

// AsCaller calls work with the rights and the home folder of the user who ran sudo, or else of the one who runs this.
func AsCaller(work func(home string) error) error {
	id, err := caller()
	if err != nil {
		return err
	}
	return id.rights().Do(func() error { return work(id.Home) })
}

func caller() (identity, error) {
	id, sudo := identity{UID: os.Geteuid(), GID: os.Getegid(), Home: os.Getenv("HOME")}, os.Geteuid() == 0 && os.Getenv("SUDO_UID") != ""
	if sudo {
		uid, err := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 31)
		if err != nil {
			return identity{}, fmt.Errorf("SUDO_UID is not a user id: %w", err)
		}
		id = identity{UID: int(uid), GID: int(uid), Name: os.Getenv("SUDO_USER"), Home: os.Getenv("SUDO_HOME")}
	}
	listed, gid := id.lookUp()
	if id.Home = filepath.Clean(cmp.Or(id.Home, listed, trust.Getenv(callersVariables(), "HOME"), "/")); !filepath.IsAbs(id.Home) {
		return identity{}, fmt.Errorf("the home folder %q is not an absolute path", id.Home)
	}
	id.isListed = id.isListed && listed == id.Home
	if gid, err := strconv.ParseUint(cmp.Or(os.Getenv("SUDO_GID"), gid), 10, 31); sudo && err == nil {
		id.GID = int(gid)
	}
	return id, nil
}

// lookUp fills in the name and the groups, and returns what the user's entry has. There may be none.
func (id *identity) lookUp() (home, gid string) {
	var groups []string
	if u, err := user.LookupId(strconv.Itoa(id.UID)); err == nil && u.Username != "" && isInPasswd(id.UID) {
		id.Name, id.isListed, home, gid = u.Username, true, u.HomeDir, u.Gid
		groups, _ = u.GroupIds() // then it keeps one
	} else if entry := strings.Split(getent("passwd", strconv.Itoa(id.UID)), ":"); len(entry) == 7 {
		id.Name, gid, home, id.Shell = entry[0], entry[3], entry[5], entry[6]
		groups = append(strings.Fields(strings.TrimPrefix(getent("initgroups", id.Name), id.Name)), gid)
	}
	for _, group := range groups {
		if gid, err := strconv.Atoi(group); err == nil {
			id.Groups = append(id.Groups, gid)
		}
	}
	return home, gid
}

// isInPasswd is needed since package user makes up the current one from its variables.
func isInPasswd(uid int) bool {
	passwd, _ := os.ReadFile(passwdPath) // then it is not
	return strings.Contains(string(passwd), fmt.Sprintf(":x:%d:", uid))
}

// getent asks the system's directory services, which a static program cannot.
func getent(database, key string) string {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, systemProgram("getent"), database, "--", key)
	cmd.Dir, cmd.Env = "/", []string{}
	output, _ := cmd.Output() // it fails for a user that it does not know
	return strings.TrimSpace(string(output))
}

// callersVariables returns this process's, with those that sudo has left out. Sudo itself still has them. They serve only the user's own task.
var callersVariables = sync.OnceValue(func() []string {
	own, parent := os.Environ(), fmt.Sprint("/proc/", os.Getppid())
	if exe, _ := os.Readlink(parent + "/exe"); os.Getenv("SUDO_UID") == "" || !slices.Contains([]string{"sudo", "sudo-rs", "sudo.ws"}, filepath.Base(exe)) {
		return own
	}
	content, _ := os.ReadFile(parent + "/environ") // then there are none
	before := strings.FieldsFunc(string(content), func(c rune) bool { return c == 0 })
	given := map[string]string{}
	for _, pair := range own {
		name, value, _ := strings.Cut(pair, "=")
		isSudos := slices.Contains([]string{"PATH", "HOME", "SHELL", "MAIL"}, name) && !strings.Contains(os.Getenv("SUDO_COMMAND"), " "+name+"=")
		if !isSudos || trust.Getenv(before, name) == "" {
			given[name] = value
		}
	}
	return gateway.Environ(given, before)
})

// variables returns some as the user has them on the host.
func (id identity) variables(given []string) []string {
	own := map[string]string{"HOME": id.Home}
	if id.Name != "" {
		own["USER"], own["LOGNAME"] = id.Name, id.Name
	}
	return slices.DeleteFunc(gateway.Environ(own, given), func(pair string) bool { return strings.HasPrefix(pair, "SUDO_") })
}

var systemFolders = []string{"/usr/local/bin", "/usr/bin", "/bin", "/run/current-system/sw/bin"}

// systemProgram finds one that is to run outside the task, and so nowhere that a task can write. It may return "".
func systemProgram(name string) string {
	for _, dir := range systemFolders {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return ""
}
