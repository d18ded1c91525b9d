// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Which task a process is in, and whether its guard is paused.
#pragma once

#include "../cgroups.h"
#include "../pauses.h"
#include "hook.h"

#define EXEMPT 1 // as the end of a pause: the self-test must see refusals while the node is paused

// Tasks with one owner share their files freely. This outlasts the tasks.
MAP(task_owners, HASH, __u32, __u64, 1 << 18, BPF_F_NO_PREALLOC);

// Returns the key of the calling process's task, or 0.
__noinline __u32 running_key(void)
{
	for (int level = 1; level < MAX_CGROUP_DEPTH; level++) {
		__u64 cgroup = bpf_get_current_ancestor_cgroup_id(level);

		if (!cgroup)
			break;

		__u32 *key = bpf_map_lookup_elem(&cgroups, &cgroup);

		if (key)
			return *key;
	}
	return 0;
}

static __always_inline struct task *running_task(void)
{
	return find_task(running_key());
}

static __always_inline bool is_marking(const struct task *task)
{
	return task && task->guarded_uses & ~USE_SOCKET;
}

__noinline int is_paused(__u32 task)
{
	__u32 node = 0, now = boot_seconds();
	struct pause *all = bpf_map_lookup_elem(&pauses, &node);
	struct pause *one = bpf_map_lookup_elem(&pauses, &task);

	if (one && one->handoff_until == EXEMPT)
		return false;
	return (all && now < all->handoff_until) || (one && now < one->handoff_until);
}

static __always_inline bool same_owner(__u32 a, __u32 b)
{
	__u64 *first = bpf_map_lookup_elem(&task_owners, &a), *second = bpf_map_lookup_elem(&task_owners, &b);

	return a == b || (first && second && *first == *second);
}
