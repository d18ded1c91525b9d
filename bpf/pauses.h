// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The emergency switch. It is written from user space, with or without a daemon,
// and ends by the clock alone.
#pragma once

#include "common.h"

struct pause {
	__u32 egress_until; // seconds on the boot clock
	__u32 handoff_until;
};

// By task; key 0 is the node.
MAP(pauses, HASH, __u32, struct pause, MAX_TASKS, BPF_F_NO_PREALLOC);
