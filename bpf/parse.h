// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Reads the headers of a packet that begins with IP.
#pragma once

#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>

#include "verdict.h"

#define UDP_HEADER 8

struct packet {
	struct peer from;
	struct peer to;
	__u32 seq;
	__u32 payload;
	__u8 refusal; // set if it is not plain TCP or UDP
	__u8 syn;
	__u8 rst;
};

__noinline int parse(struct __sk_buff *skb, struct packet *p)
{
	__u32 header = sizeof(struct ipv6hdr);
	bool options;

	if (!p)
		return 0;
	p->refusal = REASON_PROTOCOL;
	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		struct iphdr ip;

		if (bpf_skb_load_bytes(skb, 0, &ip, sizeof(ip)))
			return 0;
		p->from = (struct peer){ mapped(ip.saddr), 0, ip.protocol };
		p->to = (struct peer){ mapped(ip.daddr), 0, ip.protocol };
		header = ip.ihl * 4;
		options = ip.ihl != 5;
	} else {
		struct ipv6hdr ip;

		if (bpf_skb_load_bytes(skb, 0, &ip, sizeof(ip)))
			return 0;
		__builtin_memcpy(&p->from.addr, &ip.saddr, sizeof(p->from.addr));
		__builtin_memcpy(&p->to.addr, &ip.daddr, sizeof(p->to.addr));
		// BIG TCP adds a hop-by-hop header of the kernel's own, and leaves no length.
		if (!ip.nexthdr && !ip.payload_len && skb->len > 0xffff) {
			bpf_skb_load_bytes(skb, header, &ip.nexthdr, 1);
			header += 8;
		}
		p->from.protocol = p->to.protocol = ip.nexthdr;
		options = ip.nexthdr == 0 || ip.nexthdr == 43 || ip.nexthdr == 60;
	}
	// A source route would deliver the packet somewhere else first.
	if (options) {
		p->refusal = REASON_IP_OPTIONS;
		return 0;
	}

	struct tcphdr tcp = {}; // UDP has its ports in the same place

	if (p->to.protocol == IPPROTO_TCP && !bpf_skb_load_bytes(skb, header, &tcp, sizeof(tcp)))
		header += tcp.doff * 4;
	else if (p->to.protocol == IPPROTO_UDP && !bpf_skb_load_bytes(skb, header, &tcp, 4))
		header += UDP_HEADER;
	else
		return 0;
	p->from.port = bpf_ntohs(tcp.source);
	p->to.port = bpf_ntohs(tcp.dest);
	p->seq = bpf_ntohl(tcp.seq);
	p->syn = tcp.syn && !tcp.ack;
	p->rst = tcp.rst;
	p->payload = skb->len - header;
	p->refusal = REASON_NONE;
	return 0;
}

// Returns the size of the payload if this is plainly TCP, and otherwise -1.
static __always_inline int tcp_payload(struct __sk_buff *skb)
{
	void *data = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;
	struct iphdr *ip = data;
	struct ipv6hdr *ip6 = data;
	struct tcphdr *tcp;
	int header;

	if ((void *)(ip6 + 1) > end)
		return -1;
	if (ip->version == 4 && ip->ihl == 5 && ip->protocol == IPPROTO_TCP)
		header = sizeof(*ip);
	else if (ip->version == 6 && ip6->nexthdr == IPPROTO_TCP)
		header = sizeof(*ip6);
	else
		return -1;
	tcp = data + header;
	if ((void *)(tcp + 1) > end)
		return -1;
	return skb->len - header - tcp->doff * 4;
}
