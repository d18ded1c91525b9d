package firewall

import (
	"encoding/binary"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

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

	shares := &nftables.Set{Table: f.table, Name: "shares", KeyType: nftables.TypeClassID, Dynamic: true, HasTimeout: true, Timeout: 5 * time.Second}
	if err := c.AddSet(shares, nil); err != nil {
		return err
	}
	for audit, name := range map[bool]string{false: "enforced", true: "audited"} {
		set := &nftables.Set{Table: f.table, Name: name, IsMap: true, KeyType: nftables.TypeCGroupV2, DataType: nftables.TypeClassID}
		if err := c.AddSet(set, nil); err != nil {
			return err
		}
		f.sets[audit] = set
		queue := c.AddChain(&nftables.Chain{Table: f.table, Name: "queue-" + name})
		add(queue, []expr.Any{
			&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: 1},
			&expr.Dynset{SrcRegKey: 1, SetName: shares.Name, SetID: shares.ID, Operation: unix.NFT_DYNSET_OP_UPDATE, Exprs: []expr.Any{
				&expr.Limit{Type: expr.LimitTypePkts, Over: true, Rate: shareRate, Unit: expr.LimitTimeSecond, Burst: shareBurst},
			}},
			&expr.Immediate{Register: 1, Data: native(f.OverShare)},
			&expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: 1},
			&expr.Verdict{Kind: expr.VerdictAccept}, // on to BPF, which refuses it and counts it
		})
		add(queue, []expr.Any{f.enqueue(audit)})
		for level := uint32(1); level <= MaxLevel; level++ {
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
	add(output, meta(expr.MetaKeyMARK, native(f.SteerMark)), unmark, hasData, toTasks)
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
		return &expr.Queue{Num: f.Queue, Flag: flags}
	}
	// struct xt_NFQ_info_v3: the first queue, how many, the same flags, padding.
	info, _ := binary.Append(nil, binary.NativeEndian, [4]uint16{f.Queue, 1, uint16(flags)})
	return &expr.Target{Name: "NFQUEUE", Rev: 3, Info: (*xt.Unknown)(&info)}
}
