// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A task's writes, and its touching of what another task wrote.
#pragma once

#include "record.h"
#include "seals.h"
#include "suspects.h"

#define INHERITED_DESCRIPTORS 1024

struct pair {
	__u32 writer;
	__u32 toucher;
};

// The pairs of tasks whose sharing has been reported.
MAP(pairs, LRU_HASH, struct pair, __u8, 1 << 14, 0);

// The folders in which roaming tasks have been seen to write.
struct visit {
	__u64 inode;
	__u32 task;
	__u32 generation;
};

MAP(visits, LRU_HASH, struct visit, __u8, 1 << 14, 0);

static __always_inline bool is_enforced(const struct task *task)
{
	return task->refused_uses & ~USE_SOCKET && !is_paused(task->key);
}

// Judges a task's touching of a file, and returns whether it is refused.
__noinline int refuse_sharing(const struct target *target, __u32 key)
{
	struct mark *mark = target ? find_mark(&target->id) : NULL;
	struct task *task = find_task(key);

	if (!mark || !task || !in_force(mark) || !(mark->guarded_uses & USE_SHARED) || same_owner(mark->task, key))
		return false;

	struct finding finding = { .task = mark->task, .use = USE_SHARED, .cause = CAUSE_SHARED, .other = key };
	struct pair pair = { mark->task, key };
	__u8 seen = 1;

	finding.refused = mark->refused_uses & USE_SHARED && !task->audit && !is_paused(finding.task) && !is_paused(key);
	if (!finding.refused && bpf_map_update_elem(&pairs, &pair, &seen, BPF_NOEXIST))
		return false;
	return report(target, &finding);
}

// Reports a write that collides with these uses, and returns whether it is refused.
__noinline int refuse_collision(const struct target *target, __u32 key, __u32 uses)
{
	struct task *task = find_task(key);

	// Scripts that are only reported are not worth a collision.
	if (!task || !(uses &= task->refused_uses | (task->guarded_uses & ~USE_SCRIPT)))
		return false;

	__u8 refused = is_paused(key) ? 0 : uses & task->refused_uses;

	uses = refused ?: uses;

	struct finding finding = { .task = key, .use = uses & -uses, .refused = !!refused, .cause = CAUSE_SEALED };

	return report(target, &finding);
}

// Returns the errno with which to refuse a write that cannot be marked, or 0.
__noinline int no_room(const struct target *target, __u32 key, __u32 cause)
{
	struct task *task = find_task(key);
	struct finding finding = { .task = key, .refused = task && is_enforced(task), .cause = cause };

	if (!report(target, &finding))
		return 0;
	return cause == CAUSE_QUOTA ? EDQUOT : ENOSPC;
}

static __always_inline bool past_quota(const struct task *task)
{
	struct usage *usage = find_usage(task->key);
	struct plan *plan = THE(plans);

	return usage && plan && plan->quota && usage->marks >= plan->quota && is_enforced(task);
}

static __always_inline struct mark mark_of(const struct task *task)
{
	return (struct mark){ .task = task->key, .guarded_uses = task->guarded_uses, .refused_uses = task->refused_uses };
}

enum intent {
	CONTENT = 1, // the write changes the file's bytes, and others may have it open
	MOVED_FOLDER = 2,
};

// Marks a file that a task is about to change. It returns a negative errno to
// refuse that, or else what set_mark does.
__noinline __s64 mark_write(const struct target *target, __u32 key, __u32 intent)
{
	struct task *task = find_task(key);

	if (!target || !task)
		return 0;

	struct mark like = mark_of(task), *mark = find_mark(&target->id);
	bool own = mark && in_force(mark) && mark->task == key;

	if (mark && !own && refuse_sharing(target, key))
		return -EPERM;
	if (!is_marking(task))
		return 0;
	if (!own && past_quota(task))
		return -no_room(target, key, CAUSE_QUOTA);

	// Looking before marking too leaves a judged file judged, in all but a race.
	__u32 early = !(intent & CONTENT) ? 0 : mark ? sealed_for(target) : presumed_sealed_for(target);

	if (early && refuse_collision(target, key, early))
		return -EPERM;
	like.folder = !!(intent & MOVED_FOLDER);

	__s64 undo = set_mark(&target->id, &like);

	if (undo < 0)
		return -no_room(target, key, CAUSE_FULL);
	if (intent & CONTENT && !early && refuse_collision(target, key, mark ? sealed_for(target) : presumed_sealed_for(target))) {
		request_job(target, key, JOB_WRITTEN, 0);
		return -EPERM;
	}
	return undo;
}

// Tells the daemon of a folder that review would otherwise not know to look in.
__noinline int note_visit(__u64 address, __u32 key)
{
	struct dentry *dentry = (void *)address;
	struct target folder;
	__u8 seen = 1;

	if (!target_dentry(&folder, BPF_CORE_READ(dentry, d_parent)))
		return 0;

	struct visit visit = { folder.inode, key, folder.id.generation };

	if (!bpf_map_lookup_elem(&visits, &visit) && !bpf_map_update_elem(&visits, &visit, &seen, BPF_NOEXIST))
		request_job_again(&folder, key, JOB_ELSEWHERE);
	return 0;
}

// Whether a file is judged harmless as the config that its name makes it. A task
// can have it judged as any other, under a second name.
__noinline int is_harmless(const struct target *target)
{
	struct mark *mark = target ? find_mark(&target->id) : NULL;
	struct judgement *judgement = mark ? find_judgement(&target->id, mark) : NULL;
	struct place place = {};

	if (!judgement || judgement->use)
		return false;
	locate(&place, target->dentry, 0);
	return match_place(&place, ANY_CONSUMER) >> 8 == judgement->kind;
}

// The host may mend a config that was refused, or add to one that was not.
__noinline int on_host_write(const struct target *target)
{
	struct mark *mark = target ? find_mark(&target->id) : NULL;
	__u32 writes;

	if (!mark || !(watched_dentry(target->dentry) || (in_force(mark) && mode_of(target) & 0111)))
		return 0;
	if (!in_force(mark) || is_harmless(target))
		return request_job(target, mark->task, JOB_HOST_WROTE, 0);
	count_write(mark, &writes);
	return request_job(target, mark->task, JOB_WRITTEN, 0);
}

// Marks a file that a task did not open, but was given open for writing. It
// returns an errno, or 0.
static __always_inline int mark_given(__u64 address, __u32 key)
{
	struct file *file = (void *)address;
	struct task *task = find_task(key);
	struct target target = {};

	if (!is_marking(task) || !(BPF_CORE_READ(file, f_mode) & FMODE_WRITE) || type_of(BPF_CORE_READ(file, f_inode)) != REGULAR ||
	    !target_file(&target, address))
		return 0;

	struct mark like = mark_of(task);

	if (set_mark(&target.id, &like) < 0)
		return no_room(&target, key, CAUSE_FULL);
	if (refuse_collision(&target, key, sealed_for(&target)))
		return EPERM;
	if (watched_dentry(target.dentry))
		request_job(&target, key, JOB_WRITTEN, 0);
	if (BPF_CORE_READ(file, f_inode, i_nlink))
		note_visit(target.dentry, key);
	return 0;
}

struct inheritance {
	__u32 task;
	int error;
};

__noinline int inherit_descriptor(struct inheritance *inheritance, __u32 fd)
{
	struct file *file = file_of_descriptor(fd);

	if (inheritance && file)
		inheritance->error = mark_given((__u64)file, inheritance->task);
	return !inheritance || inheritance->error;
}

static long inherit_step(__u32 fd, struct inheritance *inheritance)
{
	return stop_if(inherit_descriptor(inheritance, fd));
}

// A hook on every write would cost too much, so the descriptors that a process
// brings into a task are marked at its first exec. That includes the ones that
// are about to be closed, whose files it could have written already.
static __always_inline int mark_inherited(__u32 key)
{
	struct task_struct *current = current_thread();
	struct inheritance inheritance = { key };
	__u32 count = BPF_CORE_READ(current, files, fdt, max_fds);

	bpf_loop(count < INHERITED_DESCRIPTORS ? count : INHERITED_DESCRIPTORS, inherit_step, &inheritance, 0);
	return inheritance.error;
}

SEC("lsm/file_receive")
int BPF_PROG(sw_receive, struct file *file)
{
	__u32 key = file->f_mode & FMODE_WRITE && file->f_inode->i_mode >> 12 == REGULAR ? running_key() : 0;

	return fail_with(key ? mark_given(address_of(file), key) : 0);
}
