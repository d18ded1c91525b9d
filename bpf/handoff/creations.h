// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Marks for links and pipes, which are made without being opened. The first
// hook can refuse but has no inode yet. The second has one, that nobody else
// can see yet.
#pragma once

#include "links.h"
#include "writes.h"

// The dentry that each thread is about to give an inode.
MAP(creations, LRU_HASH, __u32, __u64, 4096, 0);

__noinline int begin_creation(__u64 dentry, int is_pipe)
{
	struct task *task = running_task();
	struct census *census = THE(censuses);
	struct plan *plan = THE(plans);
	struct target target = { .dentry = dentry };
	__u32 thread = bpf_get_current_pid_tgid();

	if (!task && !is_pipe && is_vigilant()) // it may be a copy of a task's link
		bpf_map_update_elem(&creations, &thread, &dentry, BPF_ANY);
	if (!task || !is_marking(task) || !census || !plan)
		return 0;
	if (is_pipe && !(task->refused_uses & USE_SCRIPT) && !is_named_link(dentry))
		return 0;
	if (past_quota(task))
		return no_room(&target, task->key, CAUSE_QUOTA);
	if (plan->room && census->marks >= plan->room)
		return no_room(&target, task->key, CAUSE_FULL);
	bpf_map_update_elem(&creations, &thread, &dentry, BPF_ANY);
	return 0;
}

SEC("lsm/inode_symlink")
int BPF_PROG(sw_symlink, struct inode *folder, struct dentry *dentry)
{
	return fail_with(begin_creation(address_of(dentry), false));
}

__noinline int on_readlink(__u64 dentry)
{
	struct target target = {};

	return !running_key() && target_dentry(&target, (void *)dentry) ? note_read(&target) : 0;
}

// This is how a link is read to be copied.
SEC("lsm/inode_readlink")
int BPF_PROG(sw_readlink, struct dentry *dentry)
{
	struct inode *inode = dentry->d_inode;
	struct file_id id;

	if (inode && identify(inode, &id) && find_mark(&id))
		on_readlink(address_of(dentry));
	return 0;
}

SEC("lsm/inode_mknod")
int BPF_PROG(sw_mknod, struct inode *folder, struct dentry *dentry, __u16 mode)
{
	return fail_with(mode >> 12 == PIPE ? begin_creation(address_of(dentry), true) : 0);
}

__noinline int finish_creation(__u64 dentry, __u64 inode)
{
	struct target target = { .inode = inode, .dentry = dentry };
	struct task *task = running_task();

	if (!identify_target(&target))
		return 0;
	if (!task)
		return suspect_write(&target);

	struct mark like = mark_of(task);

	if (set_mark(&target.id, &like) < 0)
		no_room(&target, task->key, CAUSE_FULL);
	if (mode_of(&target) >> 12 == LINK || watched_dentry(dentry) || is_named_link(dentry))
		request_job(&target, task->key, JOB_WRITTEN, 0);
	record_write(&target, task->key, is_named_link(dentry), true);
	if (task->roams)
		note_visit(dentry, task->key);
	return 0;
}

SEC("lsm/d_instantiate")
int BPF_PROG(sw_made, struct dentry *dentry, struct inode *inode)
{
	if (!inode || (inode->i_mode >> 12 != LINK && inode->i_mode >> 12 != PIPE))
		return 0;

	__u32 thread = bpf_get_current_pid_tgid();
	__u64 *expected = bpf_map_lookup_elem(&creations, &thread);

	if (expected && *expected == address_of(dentry)) {
		bpf_map_delete_elem(&creations, &thread);
		finish_creation(address_of(dentry), address_of(inode));
	}
	return 0;
}
