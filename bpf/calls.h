// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Hooks on a task's system calls. They refuse at once, with EPERM, and know the
// process. The hooks in packets.h have the last word.
#pragma once

#include "gateway.h"
#include "ports.h"

#define ECONNREFUSED 111

SEC("cgroup/sock_create")
int sw_create(struct bpf_sock *sk)
{
	struct task *task = this_task();

	if (!task)
		return 0;
	if (sk->type == SOCK_STREAM && (sk->protocol == IPPROTO_TCP || sk->protocol == IPPROTO_MPTCP))
		return 1;
	if (sk->type != SOCK_DGRAM || sk->protocol != IPPROTO_UDP) {
		struct peer peer = { .protocol = sk->protocol };

		return refuse(task, &peer, 0, REASON_PROTOCOL, CURRENT_PROCESS) ? 1 : 0;
	}

	struct flow *flow = bpf_sk_storage_get(&flows, sk, 0, CREATE);

	if (flow) {
		flow->key.task = task->key;
		flow->faithful = 1;
	}
	return 1;
}

SEC("cgroup/sock_release")
int sw_release(struct bpf_sock *sk)
{
	__u64 cookie = bpf_get_socket_cookie(sk);
	struct flow *flow = flow_of(sk, cookie, 0);

	if (flow) {
		flow->released = 1;
		flush(flow);
	}
	if (sk->state == BPF_TCP_CLOSE || sk->state == BPF_TCP_SYN_SENT) // it never connected
		free_slot(cookie);
	return 1;
}

static __always_inline struct peer called_peer(struct bpf_sock_addr *ctx, bool ip6)
{
	struct peer peer = { .port = bpf_ntohs(ctx->user_port), .protocol = ctx->type == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP };

	if (ip6)
		peer.addr = (struct addr){ { ctx->user_ip6[0], ctx->user_ip6[1], ctx->user_ip6[2], ctx->user_ip6[3] } };
	else
		peer.addr = mapped(ctx->user_ip4);
	canonicalize(&peer.addr);
	return peer;
}

static __always_inline void set_peer(struct bpf_sock_addr *ctx, bool ip6, const struct addr *addr, __u16 port)
{
	ctx->user_port = bpf_htons(port);
	if (!ip6) {
		ctx->user_ip4 = addr->words[3];
		return;
	}
	ctx->user_ip6[0] = addr->words[0];
	ctx->user_ip6[1] = addr->words[1];
	ctx->user_ip6[2] = addr->words[2];
	ctx->user_ip6[3] = addr->words[3];
}

// Sends DNS over TCP to the daemon, which can refuse one question in a stream. The
// gateway's addresses have a resolver's verdict, and so go there too.
static __always_inline bool relay(struct bpf_sock_addr *ctx, bool ip6, struct flow *flow, struct task *task, struct peer *peer)
{
	__u32 family = !is_mapped(&peer->addr);
	struct addr loopback = family ? (struct addr){} : mapped(0);
	__u64 place = bpf_get_netns_cookie(ctx) * 2 + family;
	struct bpf_sock *listener = bpf_map_lookup_elem(&listeners, &place);

	if (!listener) {
		struct verdict verdict = { .reason = REASON_UNCHECKED };

		if (audited(task) && is_host(peer)) { // nothing else may answer there
			bpf_set_retval(-ECONNREFUSED);
			return false;
		}
		return open_flow(flow, task, peer, &verdict, CURRENT_PROCESS);
	}
	__u16 port = listener->src_port;

	bpf_sk_release(listener);
	canonicalize(&loopback);
	set_peer(ctx, ip6, &loopback, port);
	begin(flow, task, peer, FLOW_RELAY);
	return true;
}

// Whether what is sent to a peer should leave by a guarded link. If it does not,
// its packets are judged as those of any socket that never called connect().
static __always_inline bool is_for_link(struct bpf_sock_addr *ctx, const struct task *task, const struct peer *peer)
{
	return !is_loopback(&peer->addr) && has_inner_end(bpf_get_netns_cookie(ctx), task->key, 0);
}

// The link counts such a flow, but only here is its process known.
static __always_inline bool leave_to_link(struct bpf_sock_addr *ctx, struct flow *flow, const struct task *task,
					  const struct peer *peer, const struct verdict *verdict)
{
	struct tally_key key = { task->key, verdict->name, *peer, verdict->reason, !allows(verdict->reason) };

	begin(flow, task, peer, FLOW_NEW);
	flow->faithful = 0;
	if (peer->port == DNS_PORT || verdict->checks)
		remember_owner(bpf_get_socket_cookie(ctx));
	else
		add_tally(&key, CURRENT_PROCESS, 0, 0, 0);
	return true;
}

static __always_inline bool connect_tcp(struct bpf_sock_addr *ctx, bool ip6, struct flow *flow, struct task *task,
					struct peer *peer, struct verdict *verdict)
{
	struct peer anyone = {};
	enum receiver receiver = allows(verdict->reason) ? STRANGER : receiver_of(ctx, task->key, &anyone, peer);

	if (receiver == SAME_TASK) {
		begin(flow, task, peer, FLOW_OWN); // if its SYN stays on loopback
		return true;
	}
	// The task is waiting for a server of its own to start, or trying ::1 first.
	// It gets what it would have got from the kernel, and there is nothing to report.
	if (receiver == NOBODY && !audited(task) && is_loopback(&peer->addr)) {
		bpf_set_retval(-ECONNREFUSED);
		return false;
	}
	// The task has no other address for a host, so what is only audited goes through the gateway too.
	if (is_host(peer) && !allows(verdict->reason) && audited(task))
		verdict->reason = REASON_RESOLVER;
	if ((allows(verdict->reason) || audited(task)) && is_for_link(ctx, task, peer) && !(is_host(peer) && verdict->reason == REASON_RESOLVER))
		return leave_to_link(ctx, flow, task, peer, verdict);
	if (verdict->reason == REASON_RESOLVER || verdict->checks) {
		if (over_hello_quota(task))
			return refuse(task, peer, verdict->name, REASON_QUOTA, CURRENT_PROCESS);
		remember_owner(bpf_get_socket_cookie(ctx));
	}
	if (verdict->reason == REASON_RESOLVER)
		return relay(ctx, ip6, flow, task, peer);
	if (open_flow(flow, task, peer, verdict, CURRENT_PROCESS))
		return true;
	// It may be waiting for a server of its own there, and clients try again only after this error.
	if (receiver == OTHER_TASK && is_loopback(&peer->addr))
		bpf_set_retval(-ECONNREFUSED);
	return false;
}

static __always_inline bool on_connect(struct bpf_sock_addr *ctx, bool ip6)
{
	struct task *task = this_task();
	struct peer peer = called_peer(ctx, ip6);
	struct verdict verdict = {};
	__u64 cookie = bpf_get_socket_cookie(ctx);

	if (!task)
		return false;
	follow_move(ctx, task->key, &peer);
	// For a bound socket, the kernel's own idea of 0.0.0.0 is not loopback.
	set_peer(ctx, ip6, &peer.addr, peer.port);
	judge(task->ruleset, &peer, &verdict);
	// Only storage can be found from the other end, as that of an own socket must.
	// A socket never has both, or freeing its slot would uncover an older verdict.
	if (peer.protocol == IPPROTO_TCP && allows(verdict.reason) && !bpf_sk_storage_get(&flows, ctx->sk, 0, 0))
		claim_slot(cookie);

	struct flow *flow = flow_of(ctx->sk, cookie, CREATE);

	if (!flow)
		return audited(task);
	if (peer.protocol == IPPROTO_TCP)
		return connect_tcp(ctx, ip6, flow, task, &peer, &verdict);

	// Connecting a UDP socket sends nothing, and resolvers do it to rank
	// addresses. It is the first datagram that gets a verdict.
	if (peer.port == DNS_PORT)
		remember_owner(cookie);
	if (peer.port == DNS_PORT || !allows(verdict.reason))
		flow->faithful = 0;
	begin(flow, task, &peer, FLOW_NEW);
	return true;
}

static __always_inline bool on_sendmsg(struct bpf_sock_addr *ctx, bool ip6)
{
	struct task *task = this_task();
	struct flow *flow = bpf_sk_storage_get(&flows, ctx->sk, 0, CREATE);
	struct peer peer = called_peer(ctx, ip6);
	struct verdict verdict = {};

	if (!task || !flow)
		return task && audited(task);
	if (!peer.port) // control messages on a connected socket
		return true;
	set_peer(ctx, ip6, &peer.addr, peer.port);
	if (flow->state == FLOW_OPEN && flow->key.task == task->key && flow->ruleset == task->ruleset &&
	    same_peer(&peer, &flow->key.peer) && flow->faithful)
		return true;

	judge(task->ruleset, &peer, &verdict);
	if (allows(verdict.reason) && is_for_link(ctx, task, &peer))
		return leave_to_link(ctx, flow, task, &peer, &verdict);
	if (peer.port != DNS_PORT && allows(verdict.reason))
		return !flow->faithful || open_flow(flow, task, &peer, &verdict, CURRENT_PROCESS);

	// What may yet pass is left to the queue or to the packet's own verdict.
	__u64 cookie = bpf_get_socket_cookie(ctx);
	struct peer local, unused;

	// To a local address, an unbound socket sends from that same address.
	socket_ends(ctx->sk, &local, &unused);
	if (!local.addr.words[3] && !local.addr.words[0])
		local.addr = peer.addr;
	if (peer.port == DNS_PORT)
		remember_owner(cookie);
	else if (!audited(task) && !has_called(cookie, task, &peer) && !is_harmless(receiver_of(ctx, task->key, &local, &peer), &peer))
		return refuse(task, &peer, verdict.name, verdict.reason, CURRENT_PROCESS);
	flow->faithful = 0;
	return true;
}

// A relayed socket goes on naming the resolver that it was connected to.
static __always_inline void on_getpeername(struct bpf_sock_addr *ctx, bool ip6)
{
	struct flow *flow = flow_of(ctx->sk, bpf_get_socket_cookie(ctx), 0);

	// The task is looked up so that attaching this program makes its storage.
	if (this_task() && flow && flow->state == FLOW_RELAY)
		set_peer(ctx, ip6, &flow->key.peer.addr, flow->key.peer.port);
	else
		show_alias(ctx, false);
}

static __always_inline void on_bind(struct bpf_sock_addr *ctx, bool ip6)
{
	struct task *task = this_task();
	struct peer wanted = called_peer(ctx, ip6);

	if (task)
		make_room(ctx, task->key, &wanted, ip6 && !(ctx->user_ip6[0] | ctx->user_ip6[2] | ctx->user_ip6[3]));
}

SEC("cgroup/connect4")
int sw_connect4(struct bpf_sock_addr *ctx)
{
	return on_connect(ctx, false) ? 1 : 0;
}

SEC("cgroup/connect6")
int sw_connect6(struct bpf_sock_addr *ctx)
{
	return on_connect(ctx, true) ? 1 : 0;
}

SEC("cgroup/sendmsg4")
int sw_sendmsg4(struct bpf_sock_addr *ctx)
{
	return on_sendmsg(ctx, false) ? 1 : 0;
}

SEC("cgroup/sendmsg6")
int sw_sendmsg6(struct bpf_sock_addr *ctx)
{
	return on_sendmsg(ctx, true) ? 1 : 0;
}

SEC("cgroup/getpeername4")
int sw_peername4(struct bpf_sock_addr *ctx)
{
	on_getpeername(ctx, false);
	return 1;
}

SEC("cgroup/getpeername6")
int sw_peername6(struct bpf_sock_addr *ctx)
{
	on_getpeername(ctx, true);
	return 1;
}

SEC("cgroup/bind4")
int sw_bind4(struct bpf_sock_addr *ctx)
{
	on_bind(ctx, false);
	return 1;
}

SEC("cgroup/bind6")
int sw_bind6(struct bpf_sock_addr *ctx)
{
	on_bind(ctx, true);
	return 1;
}

SEC("cgroup/getsockname4")
int sw_sockname4(struct bpf_sock_addr *ctx)
{
	show_alias(ctx, true);
	return 1;
}

SEC("cgroup/getsockname6")
int sw_sockname6(struct bpf_sock_addr *ctx)
{
	show_alias(ctx, true);
	return 1;
}
