// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Hooks on every packet of a task's sockets. They run after netfilter, so what
// should have gone to the queue and did not is refused here.
#pragma once

#include "parse.h"
#include "sockets.h"

#define LOOPBACK_IFINDEX 1

// The firewall gives this priority to what it keeps from the queue, as over its task's share.
volatile const __u32 over_share_priority;

// Why a packet that should have gone to the daemon is here instead.
static __always_inline __u8 unserved(struct __sk_buff *skb)
{
	return skb->priority == over_share_priority ? REASON_QUOTA : REASON_UNCHECKED;
}

// Has the daemon end a TCP connection, so that its program does not just hang.
static __always_inline void cut(struct __sk_buff *skb, struct bpf_sock *sk, struct flow *flow)
{
	struct notice notice = { .cookie = bpf_get_socket_cookie(skb), .task = flow->key.task };

	flow->state = FLOW_CUT;
	socket_ends(sk, &notice.local, &notice.remote);
	if (notice.remote.protocol == IPPROTO_TCP && within_trickle(flow->key.task, METER_NOTICES))
		bpf_ringbuf_output(&notices, &notice, sizeof(notice), 0);
}

static __always_inline bool revoke(struct __sk_buff *skb, struct bpf_sock *sk, struct flow *flow, struct task *task, __u8 reason)
{
	if (revoke_flow(flow, task, reason, bpf_get_socket_cookie(skb)))
		return true;
	cut(skb, sk, flow);
	return false;
}

// Brings a flow up to date with the daemon's approval and the task's policy.
static __always_inline bool review(struct __sk_buff *skb, struct bpf_sock *sk, struct flow *flow, struct task *task)
{
	if (flow->state == FLOW_CHECKING && flow->scope)
		adopt_for_socket(flow, sk, bpf_get_socket_cookie(skb));
	if (!is_stale(flow, task) || (flow->state != FLOW_OPEN && flow->state != FLOW_CHECKING && flow->state != FLOW_INBOUND))
		return flow->state != FLOW_CUT;
	flow->ruleset = task->ruleset;
	return still_allowed(flow, flow->ruleset) || revoke(skb, sk, flow, task, REASON_REVOKED);
}

__noinline int is_inner_end(__u64 address, __u32 task, __u32 ifindex)
{
	struct sock *sock = (void *)address;

	return has_inner_end(BPF_CORE_READ(sock, __sk_common.skc_net.net, net_cookie), task, ifindex);
}

// Whether a packet crosses a guarded link, whose programs then have the last word.
static __always_inline bool is_on_link(struct __sk_buff *skb, struct bpf_sock *sk, const struct task *task)
{
	return sk && skb->ifindex != LOOPBACK_IFINDEX && is_inner_end(address_of(sk), task->key, skb->ifindex);
}

// Spares a connection's later packets that question, while they take the same way.
static __always_inline void note_link(struct __sk_buff *skb, struct bpf_sock *sk, const struct task *task)
{
	struct flow *flow = sk && sk->protocol == IPPROTO_TCP ? flow_of(sk, bpf_get_socket_cookie(skb), 0) : NULL;

	if (!flow || flow->scope || flow->key.task != task->key)
		return;
	flow->ruleset = task->ruleset;
	flow->inner_end = skb->ifindex;
	flow->state = FLOW_LINKED;
}

// A socket outlives its task where a cgroup is attached again, and inherits nothing.
static __always_inline void disown(struct flow *flow, const struct task *task)
{
	if (flow->key.task == task->key)
		return;
	flow->key = (struct tally_key){ .task = task->key };
	flow->sent = flow->received = flow->scope = flow->faithful = 0;
	flow->state = FLOW_NEW;
}

static __always_inline bool is_own(struct __sk_buff *skb, struct task *task, const struct peer *from, const struct peer *to)
{
	return skb->ifindex == LOOPBACK_IFINDEX && receiver_of(skb, task->key, from, to) == SAME_TASK;
}

// With IPV6_FREEBIND anyone can send from any address. On loopback that would
// pose as a caller from outside, whom the task could then answer.
static __always_inline bool is_forged(struct __sk_buff *skb, const struct packet *p)
{
	return skb->ifindex == LOOPBACK_IFINDEX && !is_mapped(&p->from.addr) && !same_addr(&p->from.addr, &p->to.addr) &&
	       !is_loopback(&p->from.addr);
}

static __always_inline void classify_accepted(struct __sk_buff *skb, struct flow *flow, struct task *task,
					      const struct peer *local, const struct peer *remote)
{
	struct peer logged = { remote->addr, local->port, IPPROTO_TCP };

	if (is_own(skb, task, local, remote)) {
		flow->state = FLOW_OWN;
		return;
	}
	begin(flow, task, &logged, FLOW_INBOUND);
	flow->key.reason = judge_caller(task->ruleset, &remote->addr, local->port);
	flow->key.audited = !allows(flow->key.reason) && audited(task);
	if (allows(flow->key.reason))
		add_tally(&flow->key, 0, 1, 0, 0);
	else
		flow->ruleset = 0; // so that it is reviewed
}

// A listener's SYN-ACK is the first answer to a caller.
static __always_inline bool greet(struct __sk_buff *skb, struct task *task, const struct packet *p)
{
	struct peer logged = { p->to.addr, p->from.port, IPPROTO_TCP };

	return allows(judge_caller(task->ruleset, &p->to.addr, p->from.port)) || is_own(skb, task, &p->from, &p->to) ||
	       refuse(task, &logged, 0, REASON_NOT_CALLER, 0);
}

static __always_inline bool send_bytes(struct __sk_buff *skb, struct bpf_sock *sk, struct flow *flow, struct task *task, __u32 bytes)
{
	__u8 reason = spend(flow, task, bytes, bpf_get_socket_cookie(skb));

	if (reason && reason != REASON_RATE)
		cut(skb, sk, flow);
	return !reason;
}

static __always_inline bool send_tcp(struct __sk_buff *skb, struct bpf_sock *sk, struct flow *flow, struct task *task, struct packet *p)
{
	struct peer anyone = {};

	// An open connection that is older than its task was made into it, if it is on a listener's port.
	if (flow->state == FLOW_ACCEPTED || (flow->state == FLOW_NEW && !p->syn && receiver_of(skb, task->key, &anyone, &p->from) == SAME_TASK))
		classify_accepted(skb, flow, task, &p->from, &p->to);
	if (p->syn && is_forged(skb, p) && !revoke(skb, sk, flow, task, REASON_NOT_ALLOWED))
		return false;
	// No connect() was seen, as for an MPTCP subflow; or it hoped for a listener
	// of the task's own, and the packet is going elsewhere.
	if (flow->state == FLOW_NEW || (flow->state == FLOW_OWN && p->syn)) {
		struct peer local, remote;
		struct verdict verdict = {};

		if (is_own(skb, task, &p->from, &p->to)) {
			flow->key.task = task->key;
			flow->state = FLOW_OWN;
			return true;
		}
		socket_ends(sk, &local, &remote);
		judge(task->ruleset, &remote, &verdict);
		if (verdict.reason == REASON_RESOLVER || (verdict.checks && !p->syn))
			verdict.reason = REASON_UNCHECKED;
		if (!open_flow(flow, task, &remote, &verdict, 0)) {
			cut(skb, sk, flow);
			return false;
		}
	}
	// Bound to a device, a socket can put even a local address on the wire.
	if (flow->state == FLOW_OWN || flow->state == FLOW_RELAY)
		return skb->ifindex == LOOPBACK_IFINDEX || revoke(skb, sk, flow, task, REASON_NOT_ALLOWED);
	if (!review(skb, sk, flow, task))
		return false;
	if (!p->payload || !is_unjudged(flow, p->seq) || audited(task))
		return send_bytes(skb, sk, flow, task, p->payload);
	if (p->syn) // Fast Open: the kernel sends the data again, after the handshake
		return false;

	struct peer peer = flow->key.peer;

	return refuse(task, &peer, flow->key.name, unserved(skb), bpf_get_socket_cookie(skb));
}

static __always_inline bool send_udp(struct __sk_buff *skb, struct bpf_sock *sk, struct flow *flow, struct task *task, struct packet *p)
{
	struct peer local, to = p->to;

	// The packet is seen after DNAT. Judge what the program asked for, if it is known.
	if (flow->faithful && sk->state == BPF_TCP_ESTABLISHED)
		socket_ends(sk, &local, &to);
	else if (flow->faithful)
		to = flow->key.peer;

	__u64 cookie = bpf_get_socket_cookie(skb);

	if (is_forged(skb, p) && !has_called(cookie, task, &p->to))
		return refuse(task, &p->to, 0, REASON_NOT_ALLOWED, CURRENT_PROCESS);
	if (flow->state == FLOW_OPEN && same_peer(&to, &flow->key.peer) && (flow->key.reason != REASON_REPLY || flow->ruleset == task->ruleset))
		return review(skb, sk, flow, task) && send_bytes(skb, sk, flow, task, p->payload);

	struct verdict verdict = {};

	judge(task->ruleset, &to, &verdict);
	if (verdict.reason == REASON_RESOLVER) { // only the daemon passes questions on
		verdict.reason = unserved(skb);
	} else if (!allows(verdict.reason)) {
		if (skb->ifindex == LOOPBACK_IFINDEX && is_harmless(receiver_of(skb, task->key, &p->from, &p->to), &p->to))
			return true;
		if (has_called(cookie, task, &to))
			verdict = (struct verdict){ .reason = judge_caller(task->ruleset, &to.addr, 0) };
	}
	// A question comes here from the queue, so the running process is the daemon.
	return open_flow(flow, task, &to, &verdict, to.port == DNS_PORT ? cookie : CURRENT_PROCESS) &&
	       send_bytes(skb, sk, flow, task, p->payload);
}

static __always_inline bool on_egress(struct __sk_buff *skb, struct bpf_sock *sk, struct task *task)
{
	struct packet p = {};

	parse(skb, &p);
	if (!p.refusal && p.rst && !p.payload) // so that the far end of a cut flow lets go
		return true;
	if (!task)
		return false;
	if (sk)
		sk = bpf_sk_fullsock(sk);
	if (is_on_link(skb, sk, task)) {
		note_link(skb, sk, task);
		return true;
	}
	if (p.refusal)
		return refuse(task, &p.to, 0, p.refusal, 0);
	if (sk && sk->state == BPF_TCP_LISTEN)
		return greet(skb, task, &p);

	struct flow *flow = sk ? flow_of(sk, bpf_get_socket_cookie(skb), CREATE) : NULL;

	if (!sk || !flow)
		return refuse(task, &p.to, 0, REASON_QUOTA, 0);
	disown(flow, task);
	if (flow->state == FLOW_LINKED)
		flow->state = FLOW_NEW;
	return p.to.protocol == IPPROTO_TCP ? send_tcp(skb, sk, flow, task, &p) : send_udp(skb, sk, flow, task, &p);
}

static __always_inline bool on_ingress(struct __sk_buff *skb, struct bpf_sock *sk, struct task *task)
{
	if (sk)
		sk = bpf_sk_fullsock(sk);
	if (!task || !sk || sk->state == BPF_TCP_LISTEN)
		return task;

	// A UDP socket needs one to be told of its callers.
	struct flow *flow = flow_of(sk, bpf_get_socket_cookie(skb), sk->type == SOCK_DGRAM ? CREATE : 0);
	struct packet p = {};

	parse(skb, &p);
	if (!flow || p.refusal || p.rst)
		return true;
	disown(flow, task);
	if (p.to.protocol == IPPROTO_TCP && is_on_link(skb, sk, task))
		return true;
	if (p.to.protocol == IPPROTO_UDP && (flow->state == FLOW_NEW || !same_peer(&p.from, &flow->key.peer) ||
					     (flow->key.reason == REASON_REPLY && flow->ruleset != task->ruleset))) {
		struct caller key = { bpf_get_socket_cookie(skb), task->ruleset, p.from };
		__u8 yes = 1;

		if (p.from.port != DNS_PORT && !is_own(skb, task, &p.to, &p.from) && !bpf_map_lookup_elem(&callers, &key) &&
		    within_trickle(task->key, METER_CALLERS))
			bpf_map_update_elem(&callers, &key, &yes, BPF_NOEXIST);
		return true;
	}
	if (flow->state == FLOW_ACCEPTED)
		classify_accepted(skb, flow, task, &p.to, &p.from);
	if (!review(skb, sk, flow, task))
		return false;
	if (flow->state == FLOW_OPEN || flow->state == FLOW_CHECKING || flow->state == FLOW_INBOUND)
		account(flow, &flow->received, p.payload);
	return true;
}

// Nearly every packet belongs to a TCP flow that is judged and needs no more
// looking at. Returns the flow, if it is one.
static __always_inline struct flow *settled_flow(struct __sk_buff *skb, struct bpf_sock *sk, const struct task *task, int payload)
{
	if (!task || !sk || skb->ifindex == LOOPBACK_IFINDEX || payload < 0)
		return NULL;

	struct flow *flow = flow_of(sk, bpf_get_socket_cookie(skb), 0);

	if (!flow || flow->key.task != task->key || flow->ruleset != task->ruleset || (task->paused_until && flow->key.audited))
		return NULL;
	if (flow->state == FLOW_LINKED)
		return flow->inner_end == skb->ifindex ? flow : NULL;
	return flow->state == FLOW_OPEN && !flow->scope ? flow : NULL;
}

SEC("cgroup_skb/egress")
int sw_egress(struct __sk_buff *skb)
{
	struct task *task = this_task();
	struct bpf_sock *sk = skb->sk;
	int payload = tcp_payload(skb);
	struct flow *flow = settled_flow(skb, sk, task, payload);

	if (flow && flow->state == FLOW_LINKED)
		return 1;
	if (!flow || (payload && is_limited(task)))
		return on_egress(skb, sk, task) ? 1 : 0;
	account(flow, &flow->sent, payload);
	return 1;
}

SEC("cgroup_skb/ingress")
int sw_ingress(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;
	int payload = tcp_payload(skb);

	if (!payload) // it brings the task nothing
		return 1;

	struct task *task = this_task();
	struct flow *flow = settled_flow(skb, sk, task, payload);

	if (!flow)
		return on_ingress(skb, sk, task) ? 1 : 0;
	if (flow->state != FLOW_LINKED)
		account(flow, &flow->received, payload);
	return 1;
}
