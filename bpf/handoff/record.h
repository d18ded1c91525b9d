// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The record of what a task runs, writes and deletes. Nothing here refuses, and
// it has a ring of its own, so that it never takes the room of a refusal.
#pragma once

#include "reports.h"

#define DEEDS_SIZE (1 << 21)
#define FEW_ARGUMENTS 256
#define MAX_ARGUMENTS 2048
#define FILES_PER_SECOND 16 // of one command, beside those that could run
#define PF_FORKNOEXEC 0x40

enum act { ACT_RAN, ACT_WROTE, ACT_DELETED };
EXPORT_ENUM(act);

// A file's names follow its job_request, as they do in that ring. One without
// names stands for the rest of that second's files.
struct deed {
	__u32 task;
	__u32 act;
	__u32 pid;
	__u32 parent;
	struct job_request file;
};

// This is in the place of a file's names. The arguments follow it.
struct execution {
	struct file_path exe;
	__u8 name[128];
	__u32 size; // of all the arguments, of which only some may be here
};

RING(deeds, struct deed, DEEDS_SIZE);
const struct execution *execution_type __attribute__((unused));

// By task, how many of its commands found the ring full.
MAP(unrecorded, HASH, __u32, __u64, MAX_TASKS, BPF_F_NO_PREALLOC);

struct command {
	__u32 pid;
	__u32 execs; // by it and its ancestors, which tells it from the next program in that process
};

// The command that last wrote each file.
MAP(writers, LRU_HASH, struct file_id, struct command, 1 << 15, 0);

struct pace {
	__u32 second;
	__u32 files;
};

MAP(paces, LRU_HASH, struct command, struct pace, 1024, 0);

// A subshell is no command. What it does is the doing of the shell that it was forked from.
static __always_inline struct command command_of(struct task_struct *thread)
{
	struct task_struct *process = BPF_CORE_READ(thread, group_leader);

	for (int i = 0; i < 8 && BPF_CORE_READ(process, flags) & PF_FORKNOEXEC; i++)
		process = BPF_CORE_READ(process, real_parent, group_leader);
	return (struct command){ BPF_CORE_READ(process, tgid), BPF_CORE_READ(process, self_exec_id) };
}

static __always_inline bool try_execution(const struct deed *head, struct linux_binprm *bprm, __u64 size, const __u32 room)
{
	struct deed *deed = bpf_ringbuf_reserve(&deeds, sizeof(*deed) + sizeof(struct execution) + room, 0);

	if (!deed)
		return false;

	struct execution *execution = (void *)(deed + 1);
	struct task_struct *current = current_thread();
	struct file *exe = BPF_CORE_READ(current, mm, exe_file);

	*deed = *head;
	execution->size = size;
	read_path(&execution->exe, BPF_CORE_READ(exe, f_path.dentry), BPF_CORE_READ(exe, f_path.mnt));
	bpf_probe_read_kernel_str(execution->name, sizeof(execution->name), BPF_CORE_READ(bprm, filename));
	barrier_var(size);
	if (size > room)
		size = room;
	bpf_probe_read_user(execution + 1, size, (void *)BPF_CORE_READ(current, mm, arg_start));
	bpf_ringbuf_submit(deed, BPF_RB_NO_WAKEUP); // the daemon polls
	return true;
}

// Runs once an exec has succeeded, before the new program can change its arguments.
SEC("tp_btf/sched_process_exec")
int BPF_PROG(sw_ran, struct task_struct *current, int old_pid, struct linux_binprm *bprm)
{
	__u32 key = running_key();

	if (!key)
		return 0;

	struct deed head = { key, ACT_RAN, current->tgid, command_of(current->real_parent).pid };
	__u64 size = current->mm->arg_end - current->mm->arg_start, none = 0;

	if (size <= FEW_ARGUMENTS ? try_execution(&head, bprm, size, FEW_ARGUMENTS) : try_execution(&head, bprm, size, MAX_ARGUMENTS))
		return 0;
	bpf_map_update_elem(&unrecorded, &key, &none, BPF_NOEXIST);

	__u64 *count = bpf_map_lookup_elem(&unrecorded, &key);

	if (count)
		__sync_fetch_and_add(count, 1);
	return 0;
}

// Returns how many files the command had dealt with in this second.
static __always_inline __u32 count_file(const struct command *command)
{
	struct pace first = { boot_seconds(), 1 }, *pace = bpf_map_lookup_elem(&paces, command);

	if (pace && pace->second == first.second)
		return pace->files++; // a race only lets one more through
	bpf_map_update_elem(&paces, command, &first, BPF_ANY);
	return 0;
}

// Files get only half of the ring, which leaves the rest to commands.
static __always_inline void record_file(__u64 address, const struct command *command, __u32 key, __u32 act, bool could_run)
{
	struct dentry *dentry = (void *)address;
	__u32 earlier = could_run ? 0 : count_file(command);

	if (earlier > FILES_PER_SECOND || bpf_ringbuf_query(&deeds, BPF_RB_AVAIL_DATA) > DEEDS_SIZE / 2)
		return;

	struct deed *deed = bpf_ringbuf_reserve(&deeds, sizeof(*deed) + PATH_ROOM + NAME_ROOM, 0);

	if (!deed)
		return;
	deed->task = key;
	deed->act = act;
	deed->pid = command->pid;
	deed->file.device = BPF_CORE_READ(dentry, d_sb, s_dev);
	deed->file.size = deed->file.complete = 0;

	struct climb climb = { &deed->file, dentry };

	if (earlier < FILES_PER_SECOND)
		bpf_loop(PATH_ROOM, middling_step, &climb, 0);
	bpf_ringbuf_submit(deed, BPF_RB_NO_WAKEUP);
}

// A write is recorded once for each command, and again under a new name.
__noinline int record_write(const struct target *target, __u32 key, int could_run, int is_named)
{
	if (!target)
		return 0;

	struct file_id id = target->id;
	struct command command = command_of(current_thread()), *last = bpf_map_lookup_elem(&writers, &id);

	if (!last || last->pid != command.pid || last->execs != command.execs)
		bpf_map_update_elem(&writers, &id, &command, BPF_ANY);
	else if (!is_named)
		return 0;
	record_file(target->dentry, &command, key, ACT_WROTE, could_run);
	return 0;
}

// A command's own scratch file is left out.
__noinline int record_deletion(__u64 dentry, __u32 key)
{
	struct target target;

	if (!target_dentry(&target, (void *)dentry))
		return 0;

	struct command command = command_of(current_thread()), *last = bpf_map_lookup_elem(&writers, &target.id);

	if (!last || last->pid != command.pid || last->execs != command.execs)
		record_file(dentry, &command, key, ACT_DELETED, false);
	return 0;
}

// Runs once the kernel has checked that the caller may delete the file.
SEC("lsm/inode_unlink")
int BPF_PROG(sw_unlink, struct inode *folder, struct dentry *dentry)
{
	__u32 key = running_key();

	if (key)
		record_deletion(address_of(dentry), key);
	return 0;
}
