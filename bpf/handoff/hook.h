// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What all handoff hooks share.
//
// A hook's first lines run for every process on the host, so they read the
// kernel's structures directly and call nothing. The rest is in global
// functions, which the verifier checks once each. Those take addresses as
// numbers, and on Linux 6.1 must copy a map's key to their own stack.
#pragma once

#include "../common.h"
#include "../kernel.h"

#include <bpf/bpf_tracing.h>

#define EPERM 1
#define ENOSPC 28
#define EDQUOT 122
#define FMODE_READ 0x1
#define FMODE_WRITE 0x2
#define OPEN_FOR_EXEC 0x20 // __FMODE_EXEC, in f_flags

enum use {
	USE_EXEC = 1,
	USE_LIBRARY = 2,
	USE_STARTUP = 4,
	USE_CONFIG = 8,
	USE_SCRIPT = 16,
	USE_SHARED = 32,  // by a task of another owner
	USE_SOCKET = 64,  // not of a file: the task's own use of the host's sockets
	USE_REVIEW = 128, // guards nothing, but has the task's files marked
};
EXPORT_ENUM(use);

// Without the bpf LSM, the same programs go on the security_* functions. A few
// of those take other arguments than their hooks do.
volatile const bool best_effort;

// The verifier must see that a hook returns 0 or an errno, which clang's
// arithmetic on a condition hides from it.
static __always_inline int fail_with(long error)
{
	long result = -error;

	barrier_var(result);
	if (result > 0 || result < -EDQUOT) {
		asm volatile("");
		result = -EPERM;
	}
	barrier_var(result);
	return result;
}

// The same for a loop's callback, which must return 0 or 1.
static __always_inline long stop_if(long condition)
{
	barrier_var(condition);
	return condition & 1;
}

static __always_inline struct task_struct *current_thread(void)
{
	return (void *)bpf_get_current_task();
}

// A process that has none was started by an editor, a timer or a service, and not by a person.
static __always_inline struct tty_struct *running_terminal(void)
{
	struct task_struct *current = current_thread();

	return BPF_CORE_READ(current, signal, tty);
}

static __always_inline struct file *descriptor_of(struct task_struct *thread, __u32 fd)
{
	struct fdtable *table = BPF_CORE_READ(thread, files, fdt);

	return fd < BPF_CORE_READ(table, max_fds) ? pointer_at(BPF_CORE_READ(table, fd) + fd) : NULL;
}

static __always_inline struct file *file_of_descriptor(__u32 fd)
{
	return descriptor_of(current_thread(), fd);
}
