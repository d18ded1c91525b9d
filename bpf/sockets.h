// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the cgroup programs remember about each of a task's sockets.
#pragma once

#include "cgroups.h"
#include "flow.h"

#define AF_INET 2
#define SOCK_STREAM 1
#define SOCK_DGRAM 2

// A peer that has sent a datagram to a socket, and so may be answered.
struct caller {
	__u64 cookie;
	__u32 ruleset;
	struct peer peer;
};

// Allocating storage for a socket is half of what a connection costs, so an
// outgoing one takes the slot that its cookie points at, if that is free.
struct slot {
	__u64 cookie;
	__u64 freed_at;
	struct flow flow;
};

#define SLOTS (1 << 12)
#define SLOT_REST (SECOND / 10)

MAP(slots, ARRAY, __u32, struct slot, SLOTS, 0);
MAP(flows, SK_STORAGE, int, struct flow, 0, BPF_F_NO_PREALLOC);
MAP(callers, LRU_HASH, struct caller, __u8, 1 << 14, 0);
// The task of the cgroup that the running program is attached to.
MAP(attached, CGROUP_STORAGE, __u64, __u32, 0, 0);

// Returns NULL once the task has ended, and then everything is refused.
static __always_inline struct task *this_task(void)
{
	return find_task(*(__u32 *)bpf_get_local_storage(&attached, 0));
}

static __always_inline struct slot *slot_of(__u64 cookie)
{
	__u32 index = cookie % SLOTS;

	return bpf_map_lookup_elem(&slots, &index);
}

#define CREATE BPF_SK_STORAGE_GET_F_CREATE

static __always_inline struct flow *flow_of(void *sk, __u64 cookie, __u64 flags)
{
	struct slot *slot = slot_of(cookie);

	return slot && slot->cookie == cookie ? &slot->flow : bpf_sk_storage_get(&flows, sk, 0, flags);
}

static __always_inline void free_slot(__u64 cookie)
{
	struct slot *slot = slot_of(cookie);

	if (slot && slot->cookie == cookie) {
		slot->freed_at = bpf_ktime_get_coarse_ns();
		__sync_lock_test_and_set(&slot->cookie, 0);
	}
}

// A freed slot rests a while, since a packet's program may still hold it.
static __always_inline void claim_slot(__u64 cookie)
{
	struct slot *slot = slot_of(cookie);

	// Nothing sees a socket close once its cgroup has been released.
	if (slot && slot->cookie && slot->flow.key.task && !find_task(slot->flow.key.task))
		free_slot(slot->cookie);
	if (slot && bpf_ktime_get_coarse_ns() > slot->freed_at + SLOT_REST && !__sync_val_compare_and_swap(&slot->cookie, 0, cookie))
		slot->flow = (struct flow){};
}

static __always_inline void socket_ends(struct bpf_sock *sk, struct peer *local, struct peer *remote)
{
	*local = (struct peer){ .port = sk->src_port, .protocol = sk->protocol };
	*remote = (struct peer){ .port = bpf_ntohs(sk->dst_port), .protocol = sk->protocol };
	if (sk->family == AF_INET) {
		local->addr = mapped(sk->src_ip4);
		remote->addr = mapped(sk->dst_ip4);
		asm volatile(""); // keeps clang from merging loads that the verifier must see apart
		return;
	}
	local->addr = (struct addr){ { sk->src_ip6[0], sk->src_ip6[1], sk->src_ip6[2], sk->src_ip6[3] } };
	remote->addr = (struct addr){ { sk->dst_ip6[0], sk->dst_ip6[1], sk->dst_ip6[2], sk->dst_ip6[3] } };
}

static __always_inline struct hello_key hello_key_of(struct bpf_sock *sk, __u64 scope)
{
	struct hello_key key = { .scope = scope };

	socket_ends(sk, &key.local, &key.remote);
	return key;
}

static __always_inline void adopt_for_socket(struct flow *flow, struct bpf_sock *sk, __u64 cookie)
{
	struct hello_key key = hello_key_of(sk, flow->scope);

	adopt_approval(flow, &key, cookie);
}

// The task's end of a veth whose other end is guarded. What goes that way is
// judged there, where the task cannot change it afterwards. Index 0 says that a
// namespace has such an end.
struct inner_end {
	__u64 netns;
	__u32 task;
	__u32 ifindex;
};

MAP(inner_ends, HASH, struct inner_end, __u8, 4 * MAX_TASKS, BPF_F_NO_PREALLOC);

static __always_inline bool has_inner_end(__u64 netns, __u32 task, __u32 ifindex)
{
	struct inner_end key = { netns, task, ifindex };

	return bpf_map_lookup_elem(&inner_ends, &key);
}

enum receiver { NOBODY, SAME_TASK, OTHER_TASK, STRANGER };

static __always_inline bool is_foreign(enum receiver receiver)
{
	return receiver >= OTHER_TASK;
}

// Whose socket would take a packet from one peer to another. A wildcard listener
// matches any address, so the caller must also know that the packet stays here.
static __always_inline enum receiver receiver_of(void *ctx, __u32 task, const struct peer *from, const struct peer *to)
{
	struct bpf_sock_tuple tuple = {};
	struct bpf_sock *sk;

	if (is_mapped(&to->addr)) {
		tuple.ipv4.saddr = from->addr.words[3];
		tuple.ipv4.daddr = to->addr.words[3];
		tuple.ipv4.sport = bpf_htons(from->port);
		tuple.ipv4.dport = bpf_htons(to->port);
		if (to->protocol == IPPROTO_TCP)
			sk = bpf_sk_lookup_tcp(ctx, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
		else
			sk = bpf_sk_lookup_udp(ctx, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
	} else {
		__builtin_memcpy(tuple.ipv6.saddr, &from->addr, sizeof(from->addr));
		__builtin_memcpy(tuple.ipv6.daddr, &to->addr, sizeof(to->addr));
		tuple.ipv6.sport = bpf_htons(from->port);
		tuple.ipv6.dport = bpf_htons(to->port);
		if (to->protocol == IPPROTO_TCP)
			sk = bpf_sk_lookup_tcp(ctx, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
		else
			sk = bpf_sk_lookup_udp(ctx, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
	}
	if (!sk)
		return NOBODY;

	struct flow *flow = bpf_sk_storage_get(&flows, sk, 0, 0);
	// A socket that is older than its task has no flow yet.
	__u32 owner = flow && flow->key.task == task ? task : task_of_socket(address_of(sk));

	bpf_sk_release(sk);
	return owner == task ? SAME_TASK : owner ? OTHER_TASK : STRANGER;
}

// A datagram to a closed port on loopback reaches nobody, and gets the kernel's usual answer.
static __always_inline bool is_harmless(enum receiver receiver, const struct peer *to)
{
	return receiver == SAME_TASK || (receiver == NOBODY && is_loopback(&to->addr) && to->port != DNS_PORT);
}

static __always_inline bool has_called(__u64 cookie, const struct task *task, const struct peer *peer)
{
	struct caller key = { cookie, task->ruleset, *peer };

	return bpf_map_lookup_elem(&callers, &key);
}
