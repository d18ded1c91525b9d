package survey

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/egress/transport/firewall"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

func (s *survey) addCgroups() error {
	for _, typed := range s.Request.Cgroups {
		resolved, err := cgroup.Resolve(typed)
		if err == nil {
			err = s.addCgroup(resolved)
		}
		if err != nil {
			return fault.Conflict.Errorf("cgroup %.300q cannot be attached: %v", typed, err)
		}
	}
	if s.PID == 0 {
		return nil
	}
	own, err := cgroup.Of(s.PID)
	if errors.Is(err, fs.ErrNotExist) {
		return fault.Conflict.Errorf("there is no process %d", s.PID)
	} else if err == nil && s.Pod == nil {
		err = s.addCgroup(own)
	}
	if err != nil {
		return fault.Conflict.Errorf("process %d needs a cgroup v2 of its own, and %.300q cannot be attached: %v", s.PID, own, err)
	}
	if !slices.Contains(s.processes, s.PID) {
		s.processes = append(s.processes, s.PID)
	}
	return nil
}

func (s *survey) addCgroup(name string) error {
	if err := s.vetPlace(name); err != nil {
		return err
	}
	g, err := cgroup.Open(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return fmt.Errorf("there is no such cgroup (%s)", suggestCgroup(name))
	} else if err != nil {
		return err
	}
	defer g.Close()
	if threaded, err := g.Threaded(); err != nil {
		return err
	} else if threaded {
		return errors.New("it is threaded, so a process can be half outside it (give the domain above it)")
	}
	known := &s.Attachment.Cgroups
	for _, other := range *known {
		if other.ID != g.ID && (cgroup.Within(name, other.Path) || cgroup.Within(other.Path, name)) {
			return fmt.Errorf("it overlaps %s, which the task has too (a cgroup includes all below it)", other.Path)
		}
	}
	if found := (state.Cgroup{Path: name, ID: g.ID}); !slices.Contains(*known, found) {
		*known = append(*known, found)
	}
	s.processes = append(s.processes, cgroup.Processes(name, maxProcesses)...)
	return nil
}

func (s *survey) vetPlace(name string) error {
	levels := strings.Split(name, "/")[1:]
	switch {
	case name == "/":
		return errors.New("it is the host's own: every process is in it")
	case slices.Contains([]string{"/system.slice", "/user.slice", "/init.scope"}, name):
		return errors.New("it is the host's own (give the sandbox's cgroup, which may be below it)")
	case isSeamwalls(name):
		return errors.New("it is Seamwall's own")
	case len(levels) > firewall.MaxLevel:
		return fmt.Errorf("it is over the limit of %d levels deep", firewall.MaxLevel)
	}
	for _, outsider := range []struct {
		pid  int32
		name string
	}{{1, "process 1"}, {s.Caller, "the caller"}, {int32(os.Getpid()), "the daemon"}} {
		if theirs, err := cgroup.Of(outsider.pid); err == nil && cgroup.Within(theirs, name) {
			return fmt.Errorf("it is the host's own: %s is in it", outsider.name)
		}
	}
	return nil
}

// isSeamwalls reports whether a cgroup is among those that any instance makes.
func isSeamwalls(name string) bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(name, "/"), "/")
	return top == "seamwall" || len(top) == len("seamwall-01234567") && strings.HasPrefix(top, "seamwall-") && strings.Trim(top[len("seamwall-"):], "0123456789abcdef") == ""
}

// suggestCgroup offers a sibling for the first part of a path that does not exist.
func suggestCgroup(name string) string {
	for ; ; name = path.Dir(name) {
		g, err := cgroup.Open(path.Dir(name))
		if err != nil && path.Dir(name) != "/" {
			continue
		} else if err == nil {
			g.Close()
		}
		var siblings []string
		for _, sibling := range cgroup.Children(path.Dir(name)) {
			siblings = append(siblings, path.Base(sibling))
		}
		if near, found := text.Nearest(path.Base(name), siblings); found {
			return fmt.Sprintf("did you mean %q?", path.Join(path.Dir(name), near))
		}
		return "a process's is on the line of /proc/PID/cgroup that starts with 0::"
	}
}
