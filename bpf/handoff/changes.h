// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Marks for changes that open nothing: rename, link, truncate and chmod +x.
//
// Their hooks run before the kernel has finished deciding, so each mark is made
// early, to leave no gap, and taken back if the call then fails. A change to
// someone else's file is marked only once it has succeeded: otherwise a refused
// chmod of libc would stop the host, however briefly.
#pragma once

#include "links.h"
#include "writes.h"

#define ATTR_MODE 0x1
#define ATTR_SIZE 0x8
#define ATTR_FILE 0x2000
#define RENAME_EXCHANGE 0x2

struct change {
	struct target target;
	__u64 named; // the dentry that names the file afterward
	__u64 shape;
	__u32 task;
	__u32 undo;
	__u8 by_task;
	__u8 job;
};

// A change within the call that a thread is in. RENAME_EXCHANGE makes two.
struct call {
	__u32 thread;
	__u32 index;
};

MAP(calls, LRU_HASH, struct call, struct change, 8192, 0);

// From Linux 6.9 the hook's first argument is the mount's idmap.
volatile const bool setattr_has_idmap;

// Differs after any successful change. An exit program can be skipped under
// preemption, and a later failure must not undo the mark that it left behind.
__noinline __u64 shape_of(__u64 address)
{
	struct dentry *dentry = (void *)address;
	struct inode *inode = BPF_CORE_READ(dentry, d_inode);
	__u64 shape = mix((__u64)BPF_CORE_READ(dentry, d_parent), BPF_CORE_READ(dentry, d_name.hash));

	shape = mix(mix(shape, BPF_CORE_READ(inode, i_nlink)), BPF_CORE_READ(inode, i_mode));
	return mix(shape, BPF_CORE_READ(inode, i_size));
}

static __always_inline bool owns(struct inode *inode)
{
	struct task_struct *current = current_thread();

	return BPF_CORE_READ(current, cred, fsuid.val) == BPF_CORE_READ(inode, i_uid.val);
}

static __always_inline void remember(struct change *change)
{
	struct call call = { bpf_get_current_pid_tgid() };

	change->shape = shape_of(change->target.dentry);
	call.index = bpf_map_lookup_elem(&calls, &call) != NULL;
	bpf_map_update_elem(&calls, &call, change, BPF_ANY);
}

// Returns the errno with which to refuse a task's change, or 0.
__noinline int begin_change(__u32 key, __u64 dentry, __u64 named, int permitted, __u32 intent)
{
	struct change change = { .named = named, .task = key, .by_task = true, .job = JOB_WRITTEN };

	if (!target_dentry(&change.target, (void *)dentry))
		return 0;

	// Once it has a mark, its readers would no longer be presumed to have sealed it.
	__u32 uses = find_mark(&change.target.id) ? 0 : presumed_sealed_for(&change.target);

	if (uses)
		make_seal(&change.target, uses, false);
	if (permitted) {
		__s64 undo = mark_write(&change.target, key, intent);

		if (undo < 0)
			return -undo;
		change.undo = undo;
	}
	remember(&change);
	return 0;
}

__noinline int finish_change(__u32 index, int failed)
{
	struct call call = { bpf_get_current_pid_tgid(), index };
	struct change *made = bpf_map_lookup_elem(&calls, &call);

	if (!made)
		return 0;

	struct target target = made->target;
	struct task *task = find_task(made->task);
	struct mark *mark = find_mark(&target.id);

	// Marking again voids what the daemon may have judged under the old name meanwhile.
	if (!failed && task && is_marking(task) && made->by_task) {
		struct mark like = mark_of(task);

		like.folder = mark && mark->folder;
		set_mark(&target.id, &like);
	} else if (made->undo && failed && mark && shape_of(target.dentry) == made->shape) {
		clear_mark(&target.id, mark, made->undo, false);
	}
	if (!failed)
		target.dentry = made->named;

	int is_watched = watched_dentry(target.dentry);

	if (is_watched || (mark && mark->folder) || made->job == JOB_SUSPECT || (mode_of(&target) >> 12 == REGULAR && mode_of(&target) & 0111))
		request_job_again(&target, made->task, made->job);
	if (!failed && made->by_task)
		record_write(&target, made->task, is_watched, true);
	if (!failed && task && task->roams)
		note_visit(target.dentry, task->key);
	bpf_map_delete_elem(&calls, &call);
	return 1;
}

static __always_inline int end_call(void *ctx)
{
	struct call call = { bpf_get_current_pid_tgid() };
	__u64 result = 0;

	if (!bpf_map_lookup_elem(&calls, &call))
		return 0;
	bpf_get_func_ret(ctx, &result);
	finish_change(0, (int)result != 0);
	finish_change(1, (int)result != 0);
	return 0;
}

// The host's editors replace a file rather than write it. The new one inherits
// the mark, unless that was on a harmless config: then it is the new baseline.
// A program whose content the daemon knows is replaced outright, unless it is a
// script and the new one may have been made from it.
__noinline int on_host_rename(__u64 from, __u64 to)
{
	struct change change = { .named = from, .job = JOB_WRITTEN };
	struct mark *replaced = target_dentry(&change.target, (void *)to) ? find_mark(&change.target.id) : NULL;
	struct inode *inode = (void *)change.target.inode;
	bool inherits = replaced && in_force(replaced) && !replaced->folder &&
			(BPF_CORE_READ(inode, i_mode) & 0111 || !is_harmless(&change.target));

	struct judgement *known = inherits && replaced ? find_judgement(&change.target.id, replaced) : NULL;

	if (!target_dentry(&change.target, (void *)from))
		return 0;

	struct mark *own = find_mark(&change.target.id);
	struct suspect *suspect = own ? find_suspect(&change.target.id) : NULL;

	if (known && !known->kind && is_vigilant() && (known->binary || !suspect || !suspect->tainted))
		inherits = false;

	if (own && in_force(own)) {
		change.task = own->task;
		note_vacated(&change.target);
	} else if (inherits && replaced) {
		__s64 undo = set_mark(&change.target.id, replaced);

		if (undo < 0)
			return ENOSPC;
		change.task = replaced->task;
		change.undo = undo;
	} else if (suspect) { // under its new name it may be a config
		__sync_fetch_and_add(&suspect->writes, 1);
		change.job = JOB_SUSPECT;
	} else if (replaced) {
		change.job = JOB_HOST_WROTE;
	} else {
		return 0;
	}
	remember(&change);
	return 0;
}

// A pipe or a socket is marked only where it stands in for a file that matters.
static __always_inline bool is_markable(struct inode *inode, __u64 named, const struct task *task)
{
	switch (type_of(inode)) {
	case PIPE:
		return task->refused_uses & USE_SCRIPT || is_named_link(named);
	case REGULAR:
	case LINK:
	case FOLDER:
	case SOCKET:
		return true;
	}
	return false;
}

static __always_inline int on_rename(__u64 from, __u64 to)
{
	struct dentry *dentry = (void *)from;
	struct inode *inode = BPF_CORE_READ(dentry, d_inode);
	struct task *task = running_task();

	if (!task)
		return on_host_rename(from, to);
	if (type_of(inode) == FOLDER)
		return begin_change(task->key, from, from, true, MOVED_FOLDER);
	// Someone else's file may have other names, in places that the task cannot touch.
	if (!is_markable(inode, to, task) || (!owns(inode) && BPF_CORE_READ(inode, i_nlink) != 1))
		return 0;
	return begin_change(task->key, from, from, true, 0);
}

SEC("lsm/inode_rename")
int sw_rename(__u64 *args)
{
	__u64 from = address_of((void *)args[1]), to = address_of((void *)args[3]);
	int error = on_rename(from, to);

	if (best_effort && !error && args[4] & RENAME_EXCHANGE) // the hook would be called twice
		error = on_rename(to, from);
	return fail_with(error);
}

SEC("lsm/inode_link")
int BPF_PROG(sw_link, struct dentry *old, struct inode *folder, struct dentry *new)
{
	struct task *task = running_task();
	struct inode *inode = (void *)address_of(old->d_inode);
	__u64 named = address_of(new);

	if (!task || !owns(inode) || !is_markable(inode, named, task))
		return 0;
	return fail_with(begin_change(task->key, address_of(old), named, true, 0));
}

static __always_inline int on_setattr(struct dentry *dentry, struct iattr *attr)
{
	struct inode *inode = dentry->d_inode;
	__u32 valid = attr->ia_valid;
	// Write permission has been checked. What is open for writing has its mark.
	bool truncates = valid & ATTR_SIZE && !(valid & ATTR_FILE && attr->ia_file->f_mode & FMODE_WRITE);

	if (!inode || (!truncates && !(valid & ATTR_MODE && attr->ia_mode & ~inode->i_mode & 0111)))
		return 0;

	__u32 key = inode->i_mode >> 12 == REGULAR ? running_key() : 0;

	if (!key)
		return 0;

	__u64 address = address_of(dentry);

	return begin_change(key, address, address, truncates || owns((void *)address_of(inode)), truncates ? CONTENT : 0);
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
	return fail_with(on_setattr((void *)dentry, (void *)attr));
}

// An access list can add an execute bit too. Before Linux 6.2 this goes on
// inode_setxattr, which takes the same first arguments.
SEC("lsm/inode_set_acl")
int BPF_PROG(sw_acl, void *idmap, struct dentry *dentry, const char *name)
{
	static const char wanted[] = "system.posix_acl_access";
	char found[sizeof(wanted) + 1] = {};
	struct inode *inode = (void *)address_of(dentry->d_inode);

	bpf_probe_read_kernel_str(found, sizeof(found), name);
	if (bpf_strncmp(found, sizeof(found), wanted) || type_of(inode) != REGULAR || (BPF_CORE_READ(inode, i_mode) & 0111) == 0111)
		return 0;

	__u32 key = running_key();
	__u64 address = address_of(dentry);

	return fail_with(key ? begin_change(key, address, address, owns(inode), 0) : 0);
}

SEC("fexit/vfs_rename")
int sw_renamed(void *ctx)
{
	return end_call(ctx);
}

SEC("fexit/vfs_link")
int sw_linked(void *ctx)
{
	return end_call(ctx);
}

SEC("fexit/notify_change")
int sw_changed(void *ctx)
{
	return end_call(ctx);
}

SEC("fexit/vfs_set_acl")
int sw_acl_set(void *ctx)
{
	return end_call(ctx);
}
