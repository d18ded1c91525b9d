// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Symbolic links that a task made. Following one is no use; running what it
// leads to is, so each thread's walk is remembered until its open.
#pragma once

#include "catalogue.h"
#include "suspects.h"

struct trail {
	struct target link;
	struct mark mark;
	__u64 opened; // the inode that the walk led to, for a later mmap
	__u8 walking; // the thread's latest walk through any link went through this one
	__u8 named;   // the link itself is where a config or startup file would be
};

MAP(trails, LRU_HASH, __u32, struct trail, 1 << 13, 0);

static __always_inline struct trail *own_trail(void)
{
	__u32 thread = bpf_get_current_pid_tgid();

	return bpf_map_lookup_elem(&trails, &thread);
}

// The marked link, if any, on the way to the file that is being opened.
static __always_inline struct trail *followed_link(void)
{
	if (!bpf_get_current_task_btf()->nameidata->total_link_count)
		return NULL;

	struct trail *trail = own_trail();

	return trail && trail->walking ? trail : NULL;
}

__noinline int is_named_link(__u64 dentry)
{
	struct place place = {};

	locate(&place, dentry, 0);
	return rank(match_place(&place, ANY_CONSUMER)) >= rank(USE_STARTUP) || names_folder(place.name);
}

__noinline int leave_trail(__u64 dentry, __u64 inode)
{
	struct task_struct *current = current_thread();
	struct trail trail = { .link = { .inode = beneath(inode), .dentry = dentry }, .walking = true };
	struct mark *mark = identify_target(&trail.link) ? find_mark(&trail.link.id) : NULL;

	if (!mark || running_key())
		return 0;
	// The daemon marks a suspect before it acquits it.
	if (!find_likeness(&trail.link, USE_EXEC, &trail.mark)) {
		if (!in_force(mark))
			return 0;
		trail.mark = *mark;
	}

	struct trail *earlier = own_trail();
	__u32 thread = bpf_get_current_pid_tgid();

	trail.link.mount = (__u64)BPF_CORE_READ(current, nameidata, path.mnt);
	trail.named = is_named_link(dentry);
	if (earlier && earlier->walking) { // the first link is the one to name
		earlier->named |= trail.named;
		earlier->mark.guarded_uses |= trail.mark.guarded_uses;
		earlier->mark.refused_uses |= trail.mark.refused_uses;
		return 0;
	}
	bpf_map_update_elem(&trails, &thread, &trail, BPF_ANY);
	return 0;
}

SEC("lsm/inode_follow_link")
int BPF_PROG(sw_follow, struct dentry *dentry, struct inode *inode)
{
	struct trail *trail = bpf_get_current_task_btf()->nameidata->total_link_count <= 1 ? own_trail() : NULL;
	struct file_id id;

	if (trail)
		trail->walking = false;
	if (identify(inode, &id) ? find_mark(&id) != NULL : inode->i_sb->s_magic == OVERLAYFS_SUPER_MAGIC)
		leave_trail(address_of(dentry), address_of(inode));
	return 0;
}
