// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Marks: which files a task has written.
#pragma once

#include <linux/magic.h>

#include "common.h"
#include "kernel.h"

#define MAX_CGROUP_DEPTH 32
#define REGULAR_FILE 010 // S_IFREG >> 12

enum use {
	USE_EXEC = 1,
	USE_LIBRARY = 2,
};
EXPORT_ENUM(use);

// The generation tells a deleted file from one that took its inode number.
struct file_id {
	__u64 inode;
	__u64 subvolume;
	__u32 device;
	__u32 generation;
};

// A mark is in force while its two counters differ. Clearing one never deletes
// it, so a write that races with an approval always wins.
struct mark {
	__u32 writes;
	__u32 cleared;
	__u32 task;
	__u32 written_at; // seconds on the boot clock
	__u8 guarded_uses;
	__u8 refused_uses;
	__u8 approved; // by a person, rather than undone
};

MAP(marks, HASH, struct file_id, struct mark, 1 << 21, BPF_F_NO_PREALLOC);
MAP(cgroups, HASH, __u64, __u32, MAX_TASKS, 0);

static __always_inline struct task *running_task(void)
{
	for (int level = 1; level < MAX_CGROUP_DEPTH; level++) {
		__u64 cgroup = bpf_get_current_ancestor_cgroup_id(level);

		if (!cgroup)
			break;

		__u32 *key = bpf_map_lookup_elem(&cgroups, &cgroup);

		if (key)
			return find_task(*key);
	}
	return NULL;
}

// Returns false for what holds no code. That includes overlayfs, whose hooks
// all fire again for the real file beneath.
static __always_inline bool identify(struct inode *inode, struct file_id *id)
{
	if (BPF_CORE_READ(inode, i_mode) >> 12 != REGULAR_FILE)
		return false;

	struct super_block *sb = BPF_CORE_READ(inode, i_sb);

	*id = (struct file_id){};
	switch (BPF_CORE_READ(sb, s_magic)) {
	case OVERLAYFS_SUPER_MAGIC:
	case PROC_SUPER_MAGIC:
	case SYSFS_MAGIC:
	case CGROUP_SUPER_MAGIC:
	case CGROUP2_SUPER_MAGIC:
	case DEBUGFS_MAGIC:
	case TRACEFS_MAGIC:
	case SECURITYFS_MAGIC:
		return false;
	case BTRFS_SUPER_MAGIC:
		if (bpf_core_type_exists(struct btrfs_inode)) {
			struct btrfs_inode *outer = (void *)inode - bpf_core_field_offset(struct btrfs_inode, vfs_inode);

			id->subvolume = BPF_CORE_READ(outer, root, root_key.objectid);
		}
	}
	id->inode = BPF_CORE_READ(inode, i_ino);
	id->device = BPF_CORE_READ(sb, s_dev);
	id->generation = BPF_CORE_READ(inode, i_generation);
	return true;
}

// The inode that holds an open file's bytes.
static __always_inline struct inode *real_inode(struct file *file)
{
	struct inode *inode = BPF_CORE_READ(file, f_inode);

	if (BPF_CORE_READ(inode, i_sb, s_magic) != OVERLAYFS_SUPER_MAGIC)
		return inode;

	// Overlayfs keeps the real file here; from Linux 6.13, a structure that
	// begins with it. That type is in a module, so tell them by content: a
	// file's own first word never points at another file.
	struct file *real = BPF_CORE_READ(file, private_data);
	struct file *first = NULL;

	bpf_probe_read_kernel(&first, sizeof(first), real);
	if (BPF_CORE_READ(first, f_inode, i_mode) >> 12 == REGULAR_FILE)
		real = first;
	return BPF_CORE_READ(real, f_inode);
}

static __always_inline struct mark *find_mark(struct file_id *id)
{
	struct mark *mark = bpf_map_lookup_elem(&marks, id);

	if (mark || !id->subvolume)
		return mark;
	// Programs that were loaded before the btrfs module could not read subvolumes.
	id->subvolume = 0;
	return bpf_map_lookup_elem(&marks, id);
}

static __always_inline bool in_force(const struct mark *mark)
{
	return mark->writes != mark->cleared;
}

static __always_inline void count_marks(__u32 task, __s64 change)
{
	struct usage *usage = find_usage(task);

	if (usage && find_task(task))
		__sync_fetch_and_add(&usage->marks, change);
}

// Marks a file, and returns false if there is no room. If this put the mark in
// force, *undo is the value of cleared that would take it back; otherwise 0.
static __always_inline bool set_mark(const struct task *task, const struct file_id *id, __u32 *undo)
{
	struct mark *mark = bpf_map_lookup_elem(&marks, id);

	*undo = 0;
	if (!mark) {
		struct mark fresh = {};

		bpf_map_update_elem(&marks, id, &fresh, BPF_NOEXIST);
		mark = bpf_map_lookup_elem(&marks, id);
		if (!mark)
			return false;
	}

	bool was_clear = !in_force(mark);

	if (!was_clear && mark->task != task->key)
		count_marks(mark->task, -1);
	if (was_clear || mark->task != task->key)
		count_marks(task->key, 1);
	// A lenient task does not loosen what a strict one wrote.
	mark->guarded_uses = task->guarded_uses | (was_clear ? 0 : mark->guarded_uses);
	mark->refused_uses = task->refused_uses | (was_clear ? 0 : mark->refused_uses);
	mark->task = task->key;
	mark->written_at = bpf_ktime_get_boot_ns() / SECOND;
	mark->approved = 0;

	__u32 writes = __sync_add_and_fetch(&mark->writes, 1);

	if (writes == mark->cleared) // the counter has come full circle
		__sync_fetch_and_add(&mark->writes, 1);
	else if (writes - 1 == mark->cleared)
		*undo = writes;
	return true;
}
