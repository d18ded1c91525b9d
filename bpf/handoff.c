// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The handoff guard: marks what a task writes, and refuses the host's use of it.
// The hooks here are those that serve more than one part of it.

#include "handoff/changes.h"
#include "handoff/copies.h"
#include "handoff/creations.h"
#include "handoff/inspect.h"
#include "handoff/sockets.h"
#include "handoff/uses.h"
#include "handoff/workspaces.h"
#include "handoff/writes.h"

// Gives a target, whose id is known, the rest of an open file.
static __always_inline void complete_target(struct target *target, struct file *file)
{
	const void *pointers[] = { file->f_inode, file->f_path.dentry, file->f_path.mnt };

	bpf_probe_read_kernel(&target->inode, sizeof(pointers), pointers);
}

// Judges any open but a task's for writing, of a file that may matter.
static __always_inline bool refuse_open(struct target *target, struct file *file)
{
	__u32 key = running_key();

	if (key) { // what runs inside a task is confined, whoever wrote it
		lift_seal(target);
		return refuse_sharing(target, key);
	}
	if (file->f_flags & OPEN_FOR_EXEC)
		return refuse_use(target, USE_EXEC, false, followed_link() != NULL);
	if (file->f_mode & FMODE_READ && refuse_read(target, file->f_mode & FMODE_WRITE))
		return true;
	if (file->f_mode & FMODE_WRITE && refuse_leading_out(target))
		return true;
	if (file->f_mode & FMODE_READ)
		note_read(target);
	if (file->f_mode & FMODE_WRITE) {
		on_host_write(target);
		suspect_write(target);
	}
	return false;
}

static __always_inline bool is_open_elsewhere(struct inode *inode)
{
	return inode->i_readcount.counter > 0 || inode->i_writecount.counter > 1;
}

static __always_inline int open_to_write(struct target *target, struct file *file, const struct task *task)
{
	bool alone = !is_open_elsewhere(file->f_inode);
	__s64 result = mark_write(target, task->key, alone ? 0 : CONTENT);

	if (result < 0 || !is_marking(task))
		return result < 0 ? -result : 0;
	// A consumer may have opened it since the counts were read.
	if (alone && is_open_elsewhere(file->f_inode) &&
	    refuse_collision(target, task->key, sealed_for(target) | (result ? presumed_sealed_for(target) : 0))) {
		request_job(target, task->key, JOB_WRITTEN, 0);
		return EPERM;
	}

	struct dentry *dentry = file->f_path.dentry, *folder = dentry->d_parent;
	bool is_watched = watched(dentry->d_name.name, dentry->d_name.len, tail_of(folder->d_name.name, folder->d_name.len), target->dentry);

	if (is_watched || file->f_inode->i_mode & 0111)
		request_job(target, task->key, JOB_WRITTEN, 0);
	record_write(target, task->key, is_watched, false);
	if (task->roams)
		note_visit(target->dentry, task->key);
	return 0;
}

// Runs once the kernel has checked that the caller may open the file, and has
// counted it among the inode's readers or writers.
SEC("lsm/file_open")
int BPF_PROG(sw_open, struct file *file)
{
	struct inode *inode = file->f_inode;
	__u16 type = inode->i_mode >> 12;
	struct target target;

	if ((type != REGULAR && type != PIPE) || !identify(inode, &target.id))
		return 0;

	struct task *task = file->f_mode & FMODE_WRITE ? running_task() : NULL;
	bool copying = !task && file->f_mode & FMODE_WRITE && is_copying();

	if (task ? type == PIPE :
		   !copying && !(may_have_mark(&target.id) && find_mark(&target.id)) && !unsettled(target.id.device) && !followed_link() &&
			   !(file->f_mode & FMODE_WRITE && is_vigilant()))
		return 0;
	complete_target(&target, file);
	if (task)
		return fail_with(open_to_write(&target, file, task));
	if (copying)
		return fail_with(inherit_copy(&target));
	return fail_with(refuse_open(&target, file) ? EPERM : 0);
}

SEC("lsm/bprm_check_security")
int BPF_PROG(sw_exec, struct linux_binprm *bprm)
{
	struct task_struct *current = bpf_get_current_task_btf();
	__u32 key = running_key();

	if (key)
		return fail_with(current->cgroups != current->real_parent->cgroups ? mark_inherited(key) : 0);
	return fail_with(refuse_exec(address_of(bprm->file), bprm->buf[0] == '#' && bprm->buf[1] == '!') ? EPERM : 0);
}

SEC("lsm/file_fcntl")
int BPF_PROG(sw_inspect, struct file *file, unsigned int command, unsigned long token)
{
	if (is_request(command, token))
		inspect(address_of(file), token);
	return fail_with(refuse_dup(file, command) ? EPERM : 0);
}

SEC("lsm/inode_free_security")
int BPF_PROG(sw_free, struct inode *inode)
{
	struct file_id id;

	// An inode of tmpfs is never merely evicted, and keeps its links at unmount.
	if ((inode->i_nlink && inode->i_sb->s_magic != TMPFS_MAGIC) || !identify(inode, &id))
		return 0;

	struct mark *mark = exact_mark(&id);

	if (mark) {
		forget(&id, mark);
		bpf_map_delete_elem(&judgements, &id);
		if (!(int)bpf_map_delete_elem(&suspects, &id))
			bpf_map_delete_elem(&acquittals, &id);
	}
	return 0;
}
