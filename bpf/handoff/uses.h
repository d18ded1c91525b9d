// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The host's use of what a task wrote.
#pragma once

#include "consumers.h"
#include "links.h"
#include "reports.h"
#include "seals.h"
#include "suspects.h"

#define PROT_EXEC 0x4
#define F_DUPFD 0
#define F_DUPFD_CLOEXEC 1030
#define SHELL_SLOTS 4096
#define SHELL_DESCRIPTORS 64

// Reports a use on account of one mark, and returns whether it is refused.
static __always_inline bool accuse(const struct target *target, const struct mark *mark, __u64 sight, __u8 cause)
{
	struct finding finding = { .task = mark->task, .use = sight, .cause = cause, .kind = sight >> 8 };

	if (!(mark->guarded_uses & finding.use))
		return false;
	finding.refused = mark->refused_uses & finding.use && !is_paused(finding.task);
	return report(target, &finding);
}

__noinline int refuse_own_mark(const struct target *target, __u64 sight)
{
	struct mark *mark = target ? find_mark(&target->id) : NULL;
	__u32 kind = sight >> 8;
	__u8 cause = CAUSE_MARKED;

	if (!mark || !in_force(mark))
		return false;
	if (kind) {
		struct judgement *judgement = find_judgement(&target->id, mark);

		if (judgement && judgement->kind == kind) {
			sight = (__u64)kind << 8 | (judgement->asked && running_terminal() ? USE_SCRIPT : judgement->use);
		} else {
			cause = CAUSE_UNJUDGED;
			request_job(target, mark->task, JOB_WRITTEN, kind);
		}
	} else if (mark->refused_uses & sight) {
		request_job(target, mark->task, JOB_WRITTEN, 0); // its content may have been approved before
	}
	return accuse(target, mark, sight, cause);
}

__noinline int refuse_suspect(const struct target *target, __u64 sight)
{
	struct mark like = {};

	if (!target || !find_likeness(target, sight, &like))
		return false;
	request_job(target, 0, JOB_SUSPECT, sight >> 8);
	return accuse(target, &like, sight, CAUSE_SUSPECT);
}

// Moves a target to its folder. It returns 1 at the top, and at a marked folder.
__noinline int rise(struct target *target)
{
	if (!target)
		return 1;

	struct dentry *dentry = (void *)target->dentry, *parent = BPF_CORE_READ(dentry, d_parent);

	target->dentry = parent == dentry ? 0 : (__u64)parent;
	target->inode = beneath((__u64)BPF_CORE_READ(parent, d_inode));
	return parent == dentry || (identify_target(target) && in_force(find_mark(&target->id)));
}

static long rise_step(__u32 index, struct target *target)
{
	return stop_if(rise(target));
}

__noinline int refuse_folder(const struct target *target, __u64 sight)
{
	if (!target)
		return false;

	struct target folder = *target;

	bpf_loop(PATH_MAX, rise_step, &folder, 0);

	struct mark *mark = folder.dentry ? find_mark(&folder.id) : NULL;

	if (!mark || !in_force(mark))
		return false;
	request_job(&folder, mark->task, JOB_WRITTEN, 0);
	return accuse(target, mark, sight, CAUSE_FOLDER);
}

// A link cannot be judged by content. One that only leads toward a config, as a
// package manager's do, counts as a script.
__noinline int refuse_link(__u64 sight)
{
	struct trail *trail = own_trail();

	if (!trail)
		return false;
	if (sight & (USE_CONFIG | USE_STARTUP) && !trail->named)
		sight = USE_SCRIPT;
	return accuse(&trail->link, &trail->mark, sight, CAUSE_LINK);
}

// Judges a host process's use of a file, and returns whether it is refused.
__noinline int refuse_use(const struct target *target, __u64 sight, int writable, int linked)
{
	if (!target)
		return true;
	seal_if_marked(target, sight & 0xff, writable);
	// The daemon marks a folder's files before it clears the folder, so the folder comes
	// first. Likewise it marks a suspect before it acquits it.
	return (unsettled(target->id.device) && refuse_folder(target, sight)) || refuse_suspect(target, sight) ||
	       refuse_own_mark(target, sight) || (linked && refuse_link(sight));
}

// A shell opens a file alike to redirect it and to source it. What it does next
// tells the two apart, so the open is remembered here, by thread.
struct pending {
	__u32 thread;
	__u8 by_stat;
	__u8 linked;
	__u64 inode;
};

MAP(shells, ARRAY, __u32, struct pending, SHELL_SLOTS, 0);

static __always_inline struct pending *shell_slot(__u32 thread)
{
	__u32 slot = thread % SHELL_SLOTS;

	return bpf_map_lookup_elem(&shells, &slot);
}

// Judges a host process's open for reading.
__noinline int refuse_read(const struct target *target, int writable)
{
	struct trail *trail = followed_link();
	__u64 consumers = running_consumers(), sight = see(target, consumers);
	bool linked = trail;

	if (!target)
		return true;
	if (trail)
		trail->opened = target->inode;
	if (sight)
		return refuse_use(target, sight, writable, linked);
	lift_seal(target);

	__u32 thread = bpf_get_current_pid_tgid();
	struct pending *pending = shell_slot(thread);

	if (pending && consumers & (SOURCES_BY_STAT | SOURCES_BY_DUP))
		*pending = (struct pending){ thread, !!(consumers & SOURCES_BY_STAT), linked, target->inode };
	return false;
}

__noinline __u32 holds_inode(__u32 fd, __u64 inode)
{
	struct file *file = file_of_descriptor(fd);

	return file && real_inode(file) == inode;
}

// Judges a shell's stat or dup of an inode that it has just opened.
__noinline int refuse_sourcing(__u64 inode, int by_stat)
{
	struct pending *pending = shell_slot(bpf_get_current_pid_tgid());
	struct target target = {};

	if (!pending || pending->by_stat != by_stat)
		return false;
	pending->thread = 0;
	if (pending->inode != inode || holds_inode(0, inode))
		return false;
	for (__u32 fd = 3; fd < SHELL_DESCRIPTORS; fd++) {
		if (holds_inode(fd, inode))
			return target_file(&target, (__u64)file_of_descriptor(fd)) && refuse_use(&target, USE_SCRIPT, false, pending->linked);
	}
	return false;
}

static __always_inline bool is_pending_shell(void)
{
	__u32 thread = bpf_get_current_pid_tgid();
	struct pending *pending = shell_slot(thread);

	return pending && pending->thread == thread;
}

SEC("lsm/inode_getattr")
int BPF_PROG(sw_stat, const struct path *path)
{
	return fail_with(is_pending_shell() && refuse_sourcing(beneath(address_of(path->dentry->d_inode)), true) ? EPERM : 0);
}

static __always_inline bool refuse_dup(struct file *file, unsigned int command)
{
	return (command == F_DUPFD || command == F_DUPFD_CLOEXEC) && is_pending_shell() &&
	       refuse_sourcing(real_inode((void *)address_of(file)), false);
}

__noinline int refuse_mapping(__u64 file)
{
	struct target target = {};

	if (!target_file(&target, file) || running_key())
		return false;

	struct trail *trail = own_trail();
	struct inode *inode = (void *)target.inode;

	// A task must not write it while it is mapped. Root's libraries are spared
	// the cost of a seal, which every exec would pay.
	if (BPF_CORE_READ(inode, i_uid.val) && !find_mark(&target.id))
		track(&target.id);
	return refuse_use(&target, USE_LIBRARY, false, trail && trail->opened == target.inode);
}

static __always_inline int on_mapping(struct file *file, unsigned long prot)
{
	// The kernel's own mapping of a program is part of the exec.
	if (!(prot & PROT_EXEC) || !file || file->f_flags & OPEN_FOR_EXEC)
		return 0;

	struct inode *inode = file->f_inode;
	struct file_id id;

	if (inode->i_mode >> 12 != REGULAR || (identify(inode, &id) && !inode->i_uid.val && !find_mark(&id) && !unsettled(id.device) && !own_trail()))
		return 0;
	return fail_with(refuse_mapping(address_of(file)) ? EPERM : 0);
}

SEC("lsm/mmap_file")
int BPF_PROG(sw_mmap, struct file *file, unsigned long asked, unsigned long prot)
{
	return on_mapping(file, best_effort ? asked : prot);
}

SEC("lsm/file_mprotect")
int BPF_PROG(sw_mprotect, struct vm_area_struct *vma, unsigned long asked, unsigned long prot)
{
	return on_mapping(vma->vm_file, prot);
}

// Runs for a program and each #! interpreter, once the kernel has locked writers
// out. A task could have written between the open and that.
__noinline int refuse_exec(__u64 file, int is_script)
{
	struct target target = {};

	if (!target_file(&target, file))
		return false;
	if (is_script) {
		note_launch(target.dentry);
		if (!find_mark(&target.id))
			track(&target.id); // so that its interpreter seals it
	}

	struct mark *mark = find_mark(&target.id);

	// What is only audited has been reported at the open.
	return mark && mark->refused_uses & USE_EXEC && !is_paused(mark->task) && refuse_own_mark(&target, USE_EXEC);
}
