// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Marks for changes that open nothing: rename, link, truncate and chmod +x.
//
// Their hooks run before the kernel has finished deciding, so each mark is made
// early, to leave no gap, and taken back if the call then fails. A change to
// someone else's file is marked only once it has succeeded: otherwise a refused
// chmod of libc would stop the host, however briefly.
#pragma once

struct change {
	struct file_id id;
	__u64 dentry;
	__u64 shape;
	__u32 undo;
	__u32 deferred;
};

// The changes of the call that each thread is in. RENAME_EXCHANGE makes two.
struct changes {
	struct change list[2];
};

MAP(changes, LRU_HASH, __u64, struct changes, 4096, 0);

// From Linux 6.9 the hook's first argument is the mount's idmap.
volatile const bool setattr_has_idmap;

// Differs after any successful change. An exit program can be skipped under
// preemption, and a later failure must not undo the mark that it left behind.
static __always_inline __u64 shape_of(struct dentry *dentry)
{
	struct inode *inode = BPF_CORE_READ(dentry, d_inode);
	__u64 parts[] = {
		(__u64)BPF_CORE_READ(dentry, d_parent), BPF_CORE_READ(dentry, d_name.hash_len), BPF_CORE_READ(inode, i_nlink),
		BPF_CORE_READ(inode, i_mode),		BPF_CORE_READ(inode, i_size),
	};
	__u64 shape = 0;

	for (int i = 0; i < 5; i++)
		shape = (shape ^ parts[i]) * 0x9e3779b97f4a7c15ULL;
	return shape;
}

static __always_inline bool owns(struct inode *inode)
{
	struct task_struct *current = (void *)bpf_get_current_task();

	return BPF_CORE_READ(current, cred, fsuid.val) == BPF_CORE_READ(inode, i_uid.val);
}

// Returns whether the change must be refused.
static __always_inline bool begin_change(struct dentry *dentry, bool permitted)
{
	struct task *task = running_task();
	struct change change = { .dentry = (__u64)dentry, .deferred = !permitted };

	if (!task || !task->guarded_uses || !identify(BPF_CORE_READ(dentry, d_inode), &change.id))
		return false;
	if (permitted && !set_mark(task, &change.id, &change.undo))
		return no_room(task, NULL);
	if (permitted && !change.undo)
		return false;

	__u64 thread = bpf_get_current_pid_tgid();
	struct changes *earlier = bpf_map_lookup_elem(&changes, &thread);
	struct changes now = {};

	change.shape = shape_of(dentry);
	now.list[0] = change;
	if (earlier)
		now.list[1] = earlier->list[0];
	bpf_map_update_elem(&changes, &thread, &now, BPF_ANY);
	return false;
}

static __always_inline int end_change(void *ctx)
{
	__u64 thread = bpf_get_current_pid_tgid();
	struct changes *made = bpf_map_lookup_elem(&changes, &thread);
	__u64 result = 0;

	if (!made)
		return 0;
	bpf_get_func_ret(ctx, &result);

	struct task *task = running_task();

	for (int i = 0; i < 2; i++) {
		struct change change = made->list[i];
		bool changed = !(int)result || shape_of((void *)change.dentry) != change.shape;
		struct mark *mark = bpf_map_lookup_elem(&marks, &change.id);

		if (change.deferred && !(int)result && task) {
			set_mark(task, &change.id, &change.undo);
		} else if (change.undo && !changed && mark && mark->writes == change.undo) {
			mark->cleared = change.undo;
			count_marks(mark->task, -1);
		}
	}
	bpf_map_delete_elem(&changes, &thread);
	return 0;
}

SEC("lsm/inode_rename")
int BPF_PROG(sw_rename, struct inode *old_dir, struct dentry *old)
{
	struct inode *inode = BPF_CORE_READ(old, d_inode);

	// Someone else's file may have other names, in places that the task cannot touch.
	return REFUSE_IF((owns(inode) || BPF_CORE_READ(inode, i_nlink) == 1) && begin_change(old, true), ENOSPC);
}

SEC("lsm/inode_link")
int BPF_PROG(sw_link, struct dentry *old)
{
	return REFUSE_IF(owns(BPF_CORE_READ(old, d_inode)) && begin_change(old, true), ENOSPC);
}

static __always_inline bool on_setattr(struct dentry *dentry, struct iattr *attr)
{
	struct inode *inode = BPF_CORE_READ(dentry, d_inode);
	__u32 valid = BPF_CORE_READ(attr, ia_valid);

	if (valid & ATTR_SIZE) // write permission has been checked
		return begin_change(dentry, true);
	return valid & ATTR_MODE && BPF_CORE_READ(attr, ia_mode) & ~BPF_CORE_READ(inode, i_mode) & 0111 &&
	       begin_change(dentry, owns(inode));
}

SEC("lsm/inode_setattr")
int sw_setattr(__u64 *args)
{
	__u64 dentry = args[0], attr = args[1];

	barrier_var(dentry);
	barrier_var(attr);
	if (setattr_has_idmap) {
		dentry = attr;
		attr = args[2];
	}
	return REFUSE_IF(on_setattr((void *)dentry, (void *)attr), ENOSPC);
}

SEC("fexit/vfs_rename")
int sw_renamed(void *ctx)
{
	return end_change(ctx);
}

SEC("fexit/vfs_link")
int sw_linked(void *ctx)
{
	return end_change(ctx);
}

SEC("fexit/notify_change")
int sw_changed(void *ctx)
{
	return end_change(ctx);
}
