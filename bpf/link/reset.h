// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Turns a refused segment into a reset, so that nobody waits for a timeout.
#pragma once

#include "links.h"

static __always_inline __u16 fold(__u32 sum)
{
	sum = (sum >> 16) + (sum & 0xffff);
	return ~(sum + (sum >> 16));
}

// Rewrites the frame as a reset that goes the way that f went, or backward.
__noinline int write_reset(struct __sk_buff *skb, const struct frame *f, bool backward)
{
	if (!f)
		return false;

	const struct peer *from = backward ? &f->to : &f->from, *to = backward ? &f->from : &f->to;
	struct tcphdr tcp = { .source = bpf_htons(from->port), .dest = bpf_htons(to->port), .doff = 5, .rst = 1 };
	struct addr ends[2] = { from->addr, to->addr };
	__u32 at = f->transport, pseudo = bpf_htonl(IPPROTO_TCP + sizeof(tcp));
	__u8 hardware[2 * ETH_ALEN];
	long failed = bpf_skb_change_tail(skb, at + sizeof(tcp), 0);

	if (!backward) {
		tcp.seq = bpf_htonl(f->seq);
	} else if (f->flags & ACK) {
		tcp.seq = bpf_htonl(f->ack);
	} else {
		tcp.ack = 1;
		tcp.ack_seq = bpf_htonl(f->seq + 1);
	}
	if (backward) {
		failed |= bpf_skb_load_bytes(skb, 0, hardware, sizeof(hardware));
		failed |= bpf_skb_store_bytes(skb, 0, hardware + ETH_ALEN, ETH_ALEN, 0);
		failed |= bpf_skb_store_bytes(skb, ETH_ALEN, hardware, ETH_ALEN, 0);
	}
	if (f->type == ETH_P_IP) {
		struct iphdr ip = {
			.version = 4, .ihl = 5, .tot_len = bpf_htons(sizeof(ip) + sizeof(tcp)), .ttl = 64, .protocol = IPPROTO_TCP,
			.saddr = ends[0].words[3], .daddr = ends[1].words[3],
		};

		ip.check = fold(bpf_csum_diff(NULL, 0, (void *)&ip, sizeof(ip), 0));
		pseudo = bpf_csum_diff(NULL, 0, &ip.saddr, 2 * sizeof(ip.saddr), pseudo);
		failed |= bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
	} else {
		__be32 head[] = { bpf_htonl(6 << 28), bpf_htonl(sizeof(tcp) << 16 | IPPROTO_TCP << 8 | 64) };

		pseudo = bpf_csum_diff(NULL, 0, (void *)ends, sizeof(ends), pseudo);
		failed |= bpf_skb_store_bytes(skb, ETH_HLEN, head, sizeof(head), 0);
		failed |= bpf_skb_store_bytes(skb, ETH_HLEN + sizeof(head), ends, sizeof(ends), 0);
	}

	// Added up by the helper, the checksum comes right whether or not it is left to hardware.
	__u32 own = bpf_csum_diff(NULL, 0, (void *)&tcp, sizeof(tcp), 0);

	tcp.check = 0xffff;
	failed |= bpf_skb_store_bytes(skb, at, &tcp, sizeof(tcp), 0);
	failed |= bpf_l4_csum_replace(skb, at + offsetof(struct tcphdr, check), 0, pseudo, BPF_F_PSEUDO_HDR);
	failed |= bpf_l4_csum_replace(skb, at + offsetof(struct tcphdr, check), 0, own, 0);
	return !failed;
}

// Answers a segment with a reset. With onward, the other end gets one too.
__noinline int reset(struct __sk_buff *skb, const struct frame *f, bool from_task, bool onward)
{
	__u32 back = from_task ? WAY_TO_TASK : WAY_TO_PEER, forth = from_task ? WAY_TO_PEER : WAY_TO_TASK;

	if (!f || f->flags & RST || f->to_many)
		return DROP;
	if (onward && write_reset(skb, f, false)) {
		skb->mark = own_mark + forth;
		bpf_clone_redirect(skb, skb->ifindex, forth == WAY_TO_PEER ? BPF_F_INGRESS : 0);
	}
	if (!write_reset(skb, f, true))
		return DROP;
	skb->mark = own_mark + back;
	return bpf_redirect(skb->ifindex, back == WAY_TO_PEER ? BPF_F_INGRESS : 0);
}
