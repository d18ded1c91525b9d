// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Steers a connection's first bytes to the daemon's queue, by a socket mark that
// an nftables rule matches. The mark approves nothing: packets.h checks the map.
#pragma once

#include "ports.h"

#define SOL_SOCKET 1
#define SO_MARK 36
#define SO_MAX_PACING_RATE 47

volatile const __u32 steer_mark;

static __always_inline void set_option(struct bpf_sock_ops *ops, int name, __u32 value)
{
	bpf_setsockopt(ops, SOL_SOCKET, name, &value, sizeof(value));
}

static __always_inline void steer(struct bpf_sock_ops *ops, struct bpf_sock *sk, struct flow *flow, struct task *task)
{
	bool is_relay = flow->state == FLOW_RELAY;
	struct hello_key key = hello_key_of(sk, is_relay ? bpf_get_netns_cookie(ops) | RELAY_SCOPE : task->key);

	if (!add_hello(flow, &key, bpf_get_socket_cookie(ops), ops->snd_una))
		return;
	flow->own_mark = sk->mark;
	if (is_relay) // its entry stays until it closes, however much it sends before the daemon looks
		return;
	bpf_sock_ops_cb_flags_set(ops, ops->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_RTT_CB_FLAG);
	set_option(ops, SO_MARK, steer_mark);
}

static __always_inline void unsteer(struct bpf_sock_ops *ops, struct bpf_sock *sk, struct flow *flow)
{
	struct hello_key key = hello_key_of(sk, flow->scope);

	remove_hello(flow, &key);
	set_option(ops, SO_MARK, flow->own_mark);
	bpf_sock_ops_cb_flags_set(ops, ops->bpf_sock_ops_cb_flags & ~BPF_SOCK_OPS_RTT_CB_FLAG);
}

SEC("sockops")
int sw_steer(struct bpf_sock_ops *ops)
{
	__u32 op = ops->op;

	if (op != BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB && op != BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB &&
	    op != BPF_SOCK_OPS_TCP_LISTEN_CB && op != BPF_SOCK_OPS_RTT_CB &&
	    (op != BPF_SOCK_OPS_STATE_CB || ops->args[1] != BPF_TCP_CLOSE))
		return 1;

	struct bpf_sock *sk = ops->sk;
	__u64 cookie = bpf_get_socket_cookie(ops);
	struct flow *flow = sk ? flow_of(sk, cookie, op == BPF_SOCK_OPS_STATE_CB ? 0 : CREATE) : NULL;
	struct task *task = this_task();

	if (!sk || !flow)
		return 1;
	if (op == BPF_SOCK_OPS_STATE_CB) {
		if (flow->scope)
			unsteer(ops, sk, flow);
		flush(flow);
		free_slot(cookie);
	}
	if (!task)
		return 1;

	switch (op) {
	case BPF_SOCK_OPS_TCP_LISTEN_CB:
		flow->key.task = task->key;
		note_move(sk, task->key);
		break;
	case BPF_SOCK_OPS_PASSIVE_ESTABLISHED_CB:
		flow->key.task = task->key;
		flow->state = FLOW_ACCEPTED;
		break;
	case BPF_SOCK_OPS_ACTIVE_ESTABLISHED_CB:
		bpf_sock_ops_cb_flags_set(ops, ops->bpf_sock_ops_cb_flags | BPF_SOCK_OPS_STATE_CB_FLAG);
		if (flow->state == FLOW_CHECKING || flow->state == FLOW_RELAY)
			steer(ops, sk, flow, task);
		// Paced, a lone connection keeps to the rate without losing packets.
		if (task->rate && task->rate >> 31 == 0 && !audited(task) && flow->state != FLOW_OWN)
			set_option(ops, SO_MAX_PACING_RATE, task->rate);
		break;
	case BPF_SOCK_OPS_RTT_CB:
		if (!flow->scope)
			break;
		if (flow->state == FLOW_CHECKING)
			adopt_for_socket(flow, sk, cookie);
		// Until the server has the judged bytes, the task could retransmit others.
		if (flow->state == FLOW_OPEN ? (__s32)(ops->snd_una - flow->hello_end) >= 0 :
					       audited(task) && ops->bytes_acked > AUDIT_STEER_LIMIT)
			unsteer(ops, sk, flow);
	}
	return 1;
}
