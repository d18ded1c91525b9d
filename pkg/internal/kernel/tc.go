package kernel

import (
	"errors"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A tcHook is one direction of a link. A program there lasts as long as the
// link does, even if the pins are lost.
type tcHook struct {
	name   string
	at     ebpf.AttachType // for tcx
	parent uint32          // for clsact

	program *ebpf.Program
	id      ebpf.ProgramID
}

// tcHooks is in the order of attaching: what the task sends comes first.
var tcHooks = []tcHook{
	{name: linkProgSwFromTask, at: ebpf.AttachTCXIngress, parent: netlink.HANDLE_MIN_INGRESS},
	{name: linkProgSwToTask, at: ebpf.AttachTCXEgress, parent: netlink.HANDLE_MIN_EGRESS},
}

// hasTCX reports whether the kernel has tcx, as it does from 6.6.
var hasTCX = sync.OnceValue(func() bool {
	const loopback = 1
	_, err := link.QueryPrograms(link.QueryOptions{Target: loopback, Attach: ebpf.AttachTCXIngress})
	return !errors.Is(err, unix.EINVAL) && !errors.Is(err, ebpf.ErrNotSupported)
})

// isFirst reports whether the program runs ahead of all others. One that ran
// before it could accept a frame, which it would then never see.
func (h *tcHook) isFirst(index int) (bool, error) {
	if hasTCX() {
		present, err := link.QueryPrograms(link.QueryOptions{Target: index, Attach: h.at})
		return err == nil && len(present.Programs) > 0 && present.Programs[0].ID == h.id, err
	}
	filters, err := h.filters(index)
	if err != nil || len(filters) == 0 {
		return false, err
	}
	first, ok := filters[0].(*netlink.BpfFilter)
	return ok && first.Id == int(h.id), nil
}

func (h *tcHook) attach(index int) error {
	if hasTCX() {
		return h.attachTCX(index)
	}
	return h.attachClsact(index)
}

func (h *tcHook) attachTCX(index int) error {
	opts := link.RawAttachProgramOptions{Target: index, Program: h.program, Attach: h.at, Anchor: link.Head()}
	return withAttached(index, h.at, h.name, func(old *ebpf.Program) error {
		if old == nil {
			return link.RawAttachProgram(opts)
		}
		replace := opts
		replace.Anchor = link.ReplaceProgram(old)
		if err := link.RawAttachProgram(replace); err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
		if first, err := h.isFirst(index); first || err != nil {
			return err
		}
		// A program cannot be in two places, so a stopper holds the link while it moves.
		stopper, err := ebpf.NewProgram(&ebpf.ProgramSpec{
			Name: stopperName, Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_SHOT)), asm.Return()},
		})
		if err != nil {
			return err
		}
		defer stopper.Close()
		hold := opts
		hold.Program, replace.Anchor = stopper, link.ReplaceProgram(stopper)
		if err := link.RawAttachProgram(hold); err != nil {
			return err
		}
		return errors.Join(detach(index, h.at, h.name), link.RawAttachProgram(replace), detach(index, h.at, stopperName))
	})
}

const stopperName = "sw_stopper"

func byIndex(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}

// filters lists the filters in the order in which they run.
func (h *tcHook) filters(index int) ([]netlink.Filter, error) {
	filters, err := netlink.FilterList(byIndex(index), h.parent)
	return slices.DeleteFunc(filters, func(f netlink.Filter) bool { return f.Attrs().Chain != nil && *f.Attrs().Chain != 0 }), err
}

func (h *tcHook) attachClsact(index int) error {
	err := netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}})
	if errors.Is(err, unix.EEXIST) {
		var qdiscs []netlink.Qdisc
		if qdiscs, err = netlink.QdiscList(byIndex(index)); slices.ContainsFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "ingress" }) {
			err = errors.New("it has an ingress qdisc, which leaves no room for clsact (replace it with clsact, or use Linux 6.6 or later)")
		}
	}
	if err != nil {
		return err
	}
	filters, err := h.filters(index)
	if err != nil {
		return err
	}
	// Of filters with one priority, the latest runs first. One with a handle is replaced where it is.
	ours := &netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: h.parent, Priority: 1, Protocol: unix.ETH_P_ALL},
		Fd:          h.program.FD(), Name: h.name, DirectAction: true,
	}
	if len(filters) > 0 && h.isOurs(filters[0]) {
		ours.Handle = filters[0].Attrs().Handle
		return netlink.FilterReplace(ours)
	}
	if err := netlink.FilterAdd(ours); errors.Is(err, unix.EINVAL) {
		return errors.New("another program's tc filter has priority 1, and so would run first (give that one a later priority)")
	} else if err != nil {
		return err
	}
	return h.deleteOurs(filters)
}

func (h *tcHook) isOurs(f netlink.Filter) bool {
	bpf, ok := f.(*netlink.BpfFilter)
	return ok && bpf.Name == h.name
}

func (h *tcHook) deleteOurs(filters []netlink.Filter) (err error) {
	for _, f := range filters {
		if h.isOurs(f) {
			err = errors.Join(err, netlink.FilterDel(&netlink.BpfFilter{FilterAttrs: *f.Attrs(), Fd: -1}))
		}
	}
	return err
}

// ReleaseLink takes the programs off a link, and leaves those of others.
func ReleaseLink(index int) (err error) {
	others := 0
	for _, h := range slices.Backward(tcHooks) {
		if hasTCX() {
			err = errors.Join(err, detach(index, h.at, h.name), detach(index, h.at, stopperName))
			continue
		}
		filters, listErr := netlink.FilterList(byIndex(index), h.parent)
		err = errors.Join(err, listErr, h.deleteOurs(filters))
		others += len(slices.DeleteFunc(filters, h.isOurs))
	}
	if !hasTCX() && err == nil && others == 0 {
		// If it is gone already, so much the better.
		_ = netlink.QdiscDel(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}})
	}
	return err
}
