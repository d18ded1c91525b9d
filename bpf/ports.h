// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Tasks that share the node's loopback each have their own idea of a TCP port. A
// listener whose port is someone else's gets a free one instead, and only its
// own task goes on finding it at the first. Nothing here allows anything.
#pragma once

#include "sockets.h"

struct port_of_task {
	__u32 task;
	__u32 port;
};

// The port that a program believes one end of its socket to have.
struct alias {
	__u16 local;
	__u16 remote;
};

MAP(moved_ports, LRU_HASH, struct port_of_task, __u16, 1 << 12, 0);
MAP(aliases, SK_STORAGE, int, struct alias, 0, BPF_F_NO_PREALLOC | BPF_F_CLONE);

// Who listens where a task's listener was last moved to. It puts that port in the peer.
static __always_inline enum receiver at_moved_port(struct bpf_sock_addr *ctx, __u32 task, struct peer *peer)
{
	struct port_of_task key = { task, peer->port };
	__u16 *moved = bpf_map_lookup_elem(&moved_ports, &key);
	struct peer anyone = {};

	if (!moved)
		return STRANGER;
	peer->port = *moved;
	return receiver_of(ctx, task, &anyone, peer);
}

// Leads a connection to the task's own listener, if that was moved.
static __always_inline void follow_move(struct bpf_sock_addr *ctx, __u32 task, struct peer *peer)
{
	struct peer moved = *peer;

	if (peer->protocol != IPPROTO_TCP || !is_loopback(&peer->addr) || at_moved_port(ctx, task, &moved) != SAME_TASK)
		return;

	struct alias *alias = bpf_sk_storage_get(&aliases, ctx->sk, 0, CREATE);

	if (alias)
		alias->remote = peer->port;
	peer->port = moved.port;
}

// Takes the address that is to be bound, with loopback for a wildcard.
static __always_inline void make_room(struct bpf_sock_addr *ctx, __u32 task, struct peer *wanted, bool takes_ip4_too)
{
	struct peer anyone = {}, ip4 = { mapped(bpf_htonl(INADDR_LOOPBACK)), wanted->port, IPPROTO_TCP }, moved = *wanted;

	if (wanted->protocol != IPPROTO_TCP || !wanted->port || !is_loopback(&wanted->addr))
		return;

	enum receiver there = at_moved_port(ctx, task, &moved);

	// With a listener of its own at the other port, the kernel is to say that this one is in use.
	if (there != SAME_TASK && !is_foreign(receiver_of(ctx, task, &anyone, wanted)) &&
	    !(takes_ip4_too && is_foreign(receiver_of(ctx, task, &anyone, &ip4))))
		return;

	struct alias *alias = bpf_sk_storage_get(&aliases, ctx->sk, 0, CREATE);

	if (!alias)
		return;
	alias->local = wanted->port;
	ctx->user_port = is_foreign(there) ? 0 : bpf_htons(moved.port);
}

// Remembers where a listener has ended up, and has the daemon log that.
static __always_inline void note_move(struct bpf_sock *sk, __u32 task)
{
	struct alias *alias = bpf_sk_storage_get(&aliases, sk, 0, 0);

	if (!alias || !alias->local)
		return;

	struct port_of_task key = { task, alias->local };
	struct notice notice = { .task = task, .moved_from = alias->local };
	__u16 *before = bpf_map_lookup_elem(&moved_ports, &key);

	socket_ends(sk, &notice.local, &notice.remote);
	if (before && *before == notice.local.port)
		return;
	bpf_map_update_elem(&moved_ports, &key, &notice.local.port, BPF_ANY);
	if (within_share(task, METER_MOVES, SECOND, 64 * SECOND))
		bpf_ringbuf_output(&notices, &notice, sizeof(notice), 0);
}

static __always_inline void show_alias(struct bpf_sock_addr *ctx, bool local)
{
	struct alias *alias = bpf_sk_storage_get(&aliases, ctx->sk, 0, 0);
	__u16 port = !alias ? 0 : local ? alias->local : alias->remote;

	if (port)
		ctx->user_port = bpf_htons(port);
}
