// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The handoff guard: marks what a task writes, and refuses the host's use of it.

#include "marks.h"
#include "process.h"

#include <bpf/bpf_tracing.h>

#define EPERM 1
#define ENOSPC 28
#define FMODE_WRITE 0x2
#define OPEN_FOR_EXEC 0x20 // __FMODE_EXEC, in f_flags
#define PROT_EXEC 0x4
#define ATTR_MODE 0x1
#define ATTR_SIZE 0x8

struct handoff {
	__u32 task;
	__u8 use; // 0 when the task could not mark a file
	__u8 refused;
	struct process consumer;
	struct file_path path;
};
RING(handoffs, struct handoff, 1 << 21);

// How many handoffs found the ring full, and how many of those the daemon has logged.
MAP(handoffs_lost, ARRAY, __u32, __u64, 2, 0);

static __always_inline void report(__u32 task, __u8 use, bool refused, struct file *file)
{
	struct handoff *event = bpf_ringbuf_reserve(&handoffs, sizeof(*event), 0);

	if (!event) {
		__u32 zero = 0;
		__u64 *lost = bpf_map_lookup_elem(&handoffs_lost, &zero);

		if (lost)
			__sync_fetch_and_add(lost, 1);
		return;
	}
	event->task = task;
	event->use = use;
	event->refused = refused;
	read_process(&event->consumer);
	read_path(&event->path, file);
	bpf_ringbuf_submit(event, 0);
}

// The verifier must see that a hook returns 0 or an errno, which clang's
// arithmetic on a condition hides from it.
#define REFUSE_IF(condition, error)                                            \
	({                                                                     \
		long result = 0;                                               \
		if (condition) {                                               \
			asm volatile("");                                      \
			result = -(error);                                     \
		}                                                              \
		barrier_var(result);                                           \
		result;                                                        \
	})

static __always_inline bool refuse_use(struct file *file, struct inode *inode, __u8 use)
{
	struct file_id id;
	struct mark *mark = identify(inode, &id) ? find_mark(&id) : NULL;

	// What runs inside a task is confined whoever wrote it.
	if (!mark || !in_force(mark) || !(mark->guarded_uses & use) || running_task())
		return false;

	bool refused = mark->refused_uses & use;

	report(mark->task, use, refused, file);
	return refused;
}

// Returns whether the write must be refused, rather than go unmarked.
static __always_inline bool no_room(struct task *task, struct file *file)
{
	report(task->key, 0, task->refused_uses, file);
	return task->refused_uses;
}

// Runs once the kernel has checked that the caller may write the file.
SEC("lsm/file_open")
int BPF_PROG(sw_open, struct file *file)
{
	if (file->f_flags & OPEN_FOR_EXEC)
		return REFUSE_IF(refuse_use(file, file->f_inode, USE_EXEC), EPERM);
	if (!(file->f_mode & FMODE_WRITE))
		return 0;

	struct task *task = running_task();
	struct file_id id;
	__u32 undo;

	if (!task || !task->guarded_uses || !identify(file->f_inode, &id))
		return 0;
	return REFUSE_IF(!set_mark(task, &id, &undo) && no_room(task, file), ENOSPC);
}

// Runs for a program and each #! interpreter, once the kernel has locked writers
// out. A task could have written between the open and that.
SEC("lsm/bprm_check_security")
int BPF_PROG(sw_exec, struct linux_binprm *bprm)
{
	struct file *file = bprm->file;
	struct inode *inode = real_inode(file);
	struct file_id id;
	struct mark *mark = identify(inode, &id) ? find_mark(&id) : NULL;

	// What is only audited has been reported at the open.
	return REFUSE_IF(mark && mark->refused_uses & USE_EXEC && refuse_use(file, inode, USE_EXEC), EPERM);
}

SEC("lsm/mmap_file")
int BPF_PROG(sw_mmap, struct file *file, unsigned long asked, unsigned long prot)
{
	// The kernel's own mapping of a program is part of the exec.
	if (!file || !(prot & PROT_EXEC) || BPF_CORE_READ(file, f_flags) & OPEN_FOR_EXEC)
		return 0;
	return REFUSE_IF(refuse_use(file, real_inode(file), USE_LIBRARY), EPERM);
}

SEC("lsm/file_mprotect")
int BPF_PROG(sw_mprotect, struct vm_area_struct *vma, unsigned long asked, unsigned long prot)
{
	struct file *file = BPF_CORE_READ(vma, vm_file);

	if (!file || !(prot & PROT_EXEC) || BPF_CORE_READ(file, f_flags) & OPEN_FOR_EXEC)
		return 0;
	return REFUSE_IF(refuse_use(file, real_inode(file), USE_LIBRARY), EPERM);
}

SEC("lsm/inode_free_security")
int BPF_PROG(sw_free, struct inode *inode)
{
	struct file_id id;

	// An inode of tmpfs is never merely evicted, and keeps its links at unmount.
	if ((inode->i_nlink && inode->i_sb->s_magic != TMPFS_MAGIC) || !identify(inode, &id))
		return 0;

	struct mark *mark = bpf_map_lookup_elem(&marks, &id);

	if (mark && in_force(mark))
		count_marks(mark->task, -1);
	if (mark)
		bpf_map_delete_elem(&marks, &id);
	return 0;
}

#include "changes.h"
#include "inspect.h"
