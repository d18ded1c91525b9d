// Package firewall keeps the nftables table that steers tasks' DNS questions
// and first bytes into the daemon's queue. The table approves nothing: without
// it, BPF refuses those packets.
package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

// LocalMark is on the packets that the daemon makes up for a task.
const LocalMark = 0x5ea20000

// A queued packet names its task in its priority, which unlike its mark means
// nothing to routing. The low bits, which choose a band of the qdisc, stay 0.
const priorityShift = 4

// TaskOf returns the key of the task that sent a queued packet.
func TaskOf(priority uint32) uint32 { return priority >> priorityShift }

// maxLevel is how deep in the hierarchy a task's cgroup may be.
const maxLevel = 12

// A Member is a task's cgroup.
type Member struct {
	Cgroup uint64
	Task   uint32
	Audit  bool // its packets pass when nobody reads the queue
}

// Firewall is one table in the caller's network namespace.
type Firewall struct {
	table     *nftables.Table
	queue     uint16
	steerMark uint32

	mu      sync.Mutex
	conn    *nftables.Conn
	members map[uint64]Member
	sets    map[bool]*nftables.Set // by Audit
	rules   map[*nftables.Chain]int
	compat  bool // the kernel lacks CONFIG_NFT_QUEUE, so use the xtables target
}

// Install replaces the named table, in one transaction.
func Install(name string, queue uint16, steerMark uint32, members []Member) (*Firewall, error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, fmt.Errorf("open nftables: %w", err)
	}
	f := &Firewall{table: table(name), queue: queue, steerMark: steerMark, conn: conn, members: map[uint64]Member{}}
	for _, m := range members {
		f.members[m.Cgroup] = m
	}
	if err = f.build(); err != nil {
		f.compat = true
		err = errors.Join(f.reconnect(), f.build())
	}
	if err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("install nftables rules (the kernel needs nf_tables, nft_socket, nft_ct, and nft_queue or xt_NFQUEUE): %w", err)
	}
	return f, nil
}

func table(name string) *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: name}
}

// Remove deletes the named table, if it is there.
func Remove(name string) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	conn.DelTable(conn.AddTable(table(name)))
	return conn.Flush()
}

// Close releases the handle, and leaves the table.
func (f *Firewall) Close() error { return f.conn.CloseLasting() }

// reconnect drops the replies that a failed transaction leaves unread.
func (f *Firewall) reconnect() error {
	conn, err := nftables.New(nftables.AsLasting())
	if err == nil {
		_ = f.conn.CloseLasting()
		f.conn = conn
	}
	return err
}

// Set adds a member, or changes it.
func (f *Firewall) Set(m Member) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	old, had := f.members[m.Cgroup]
	if old == m {
		return nil
	}
	f.members[m.Cgroup] = m
	if had {
		if err := f.conn.SetDeleteElements(f.sets[old.Audit], []nftables.SetElement{{Key: old.element().Key}}); err != nil {
			return err
		}
	}
	return f.commit(f.conn.SetAddElements(f.sets[m.Audit], []nftables.SetElement{m.element()}))
}

// Delete removes a member.
func (f *Firewall) Delete(cgroup uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	m, ok := f.members[cgroup]
	if !ok {
		return nil
	}
	delete(f.members, cgroup)
	return f.commit(f.conn.SetDeleteElements(f.sets[m.Audit], []nftables.SetElement{{Key: m.element().Key}}))
}

// commit applies a change. If someone has removed what it applies to, it builds
// the table again instead.
func (f *Firewall) commit(err error) error {
	if err == nil && f.conn.Flush() == nil {
		return nil
	}
	return errors.Join(f.reconnect(), f.build())
}

// Repair puts the table back if its rules are gone, and reports whether they were.
func (f *Firewall) Repair() (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for chain, want := range f.rules {
		if rules, err := f.conn.GetRules(f.table, chain); err != nil || len(rules) != want {
			return true, errors.Join(f.reconnect(), f.build())
		}
	}
	return false, nil
}

func (m Member) element() nftables.SetElement {
	return nftables.SetElement{Key: binary.NativeEndian.AppendUint64(nil, m.Cgroup), Val: native(m.Task << priorityShift)}
}

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func (f *Firewall) build() error {
	c := f.conn
	c.DelTable(c.AddTable(f.table))
	c.AddTable(f.table)
	tasks := c.AddChain(&nftables.Chain{Table: f.table, Name: "tasks"})
	output := c.AddChain(&nftables.Chain{
		Table: f.table, Name: "output", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookOutput, Priority: nftables.ChainPriorityRaw, // ahead of conntrack and DNAT
	})
	f.sets, f.rules = map[bool]*nftables.Set{}, map[*nftables.Chain]int{}
	add := func(chain *nftables.Chain, parts ...[]expr.Any) {
		rule := &nftables.Rule{Table: f.table, Chain: chain}
		for _, part := range parts {
			rule.Exprs = append(rule.Exprs, part...)
		}
		c.AddRule(rule)
		f.rules[chain]++
	}

	for audit, name := range map[bool]string{false: "enforced", true: "audited"} {
		set := &nftables.Set{Table: f.table, Name: name, IsMap: true, KeyType: nftables.TypeCGroupV2, DataType: nftables.TypeClassID}
		if err := c.AddSet(set, nil); err != nil {
			return err
		}
		f.sets[audit] = set
		queue := c.AddChain(&nftables.Chain{Table: f.table, Name: "queue-" + name})
		add(queue, []expr.Any{f.enqueue(audit)})
		for level := uint32(1); level <= maxLevel; level++ {
			add(tasks, []expr.Any{
				&expr.Socket{Key: expr.SocketKeyCgroupv2, Level: level, Register: 1},
				&expr.Lookup{SourceRegister: 1, DestRegister: 1, IsDestRegSet: true, SetName: set.Name, SetID: set.ID},
				&expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: 1},
				&expr.Verdict{Kind: expr.VerdictGoto, Chain: queue.Name},
			})
		}
	}
	elements := map[bool][]nftables.SetElement{}
	for _, m := range f.members {
		elements[m.Audit] = append(elements[m.Audit], m.element())
	}
	for audit, all := range elements {
		for ; len(all) > 0; all = all[min(len(all), 1024):] { // an attribute holds 64 KiB
			if err := c.SetAddElements(f.sets[audit], all[:min(len(all), 1024)]); err != nil {
				return err
			}
		}
	}

	const innerHeader = expr.PayloadBase(3) // NFT_PAYLOAD_INNER_HEADER
	toTasks := []expr.Any{&expr.Verdict{Kind: expr.VerdictJump, Chain: tasks.Name}}
	unmark := []expr.Any{&expr.Immediate{Register: 1, Data: native(0)}, &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1}}
	hasData := []expr.Any{&expr.Payload{DestRegister: 1, Base: innerHeader, Len: 1}, &expr.Cmp{Op: expr.CmpOpGte, Register: 1, Data: []byte{0}}}
	toDNS := []expr.Any{&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}, &expr.Cmp{Register: 1, Data: []byte{0, 53}}}

	add(output, meta(expr.MetaKeyMARK, native(LocalMark)), unmark, []expr.Any{&expr.Notrack{}})
	add(output, meta(expr.MetaKeyMARK, native(f.steerMark)), unmark, hasData, toTasks)
	add(output, meta(expr.MetaKeyL4PROTO, []byte{unix.IPPROTO_UDP}), toDNS, toTasks)
	return c.Flush()
}

func meta(key expr.MetaKey, value []byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Register: 1, Data: value}}
}

func (f *Firewall) enqueue(bypass bool) expr.Any {
	var flags expr.QueueFlag
	if bypass {
		flags = expr.QueueFlagBypass
	}
	if !f.compat {
		return &expr.Queue{Num: f.queue, Flag: flags}
	}
	// struct xt_NFQ_info_v3: the first queue, how many, the same flags, padding.
	info, _ := binary.Append(nil, binary.NativeEndian, [4]uint16{f.queue, 1, uint16(flags)})
	return &expr.Target{Name: "NFQUEUE", Rev: 3, Info: (*xt.Unknown)(&info)}
}
