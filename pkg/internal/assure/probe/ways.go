package probe

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
	"github.com/seamwall/seamwall/pkg/internal/task/survey"
)

// A way is one by which a task's packets can leave.
type way struct {
	name   string
	link   *state.Link        // nil for its cgroup
	ns     *network.Namespace // nil for the node's
	target netip.Addr         // where the daemon can listen
	fault  error              // why it cannot be tried
}

func (r *run) ways() (ways []*way) {
	a := r.Record.Attached.Clone()
	for _, link := range a.Links {
		w := &way{name: link.Name, link: &link}
		w.fault, ways = r.cross(w, a), append(ways, w)
	}
	if r.cgroup == "" || slices.ContainsFunc(ways, func(w *way) bool { return w.link.Netns != 0 }) && !slices.ContainsFunc(a.Namespaces, func(ns state.Namespace) bool { return ns.Served }) {
		return ways
	}
	w := &way{name: "cgroup", target: netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	if i := slices.IndexFunc(a.Namespaces, func(ns state.Namespace) bool { return ns.Served }); i >= 0 {
		var found bool
		if w.ns, found = survey.Reopen(a, a.Namespaces[i]); !found {
			w.fault = errGone
		}
	}
	return append(ways, w)
}

var errGone = errors.New("its network namespace was not found")

// cross finds the namespace behind a link, and an address of the node's that is reached from there with no other hop.
func (r *run) cross(w *way, a *state.Attachment) error {
	i := slices.IndexFunc(a.Namespaces, func(ns state.Namespace) bool { return ns.Cookie == w.link.Netns })
	if i < 0 {
		return errors.New("no process can be started behind it, as in a guest")
	} else if slices.ContainsFunc(r.Processes, survey.IsGVisor) {
		return errors.New("gVisor has the link to itself")
	}
	var found bool
	if w.ns, found = survey.Reopen(a, a.Namespaces[i]); !found {
		return errGone
	}
	link, err := network.ByIndex(w.link.Index)
	if err != nil {
		return err
	}
	for _, source := range w.link.Sources {
		if w.target = link.Facing(source.Addr()); w.target.IsValid() {
			return nil
		}
	}
	return errors.New("the node has no address on that link, at which to listen")
}
