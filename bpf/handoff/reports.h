// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the programs tell the daemon: attempts to log, and files to look at.
#pragma once

#include "../process.h"
#include "catalogue.h"
#include "marks.h"

#define ATTEMPTS_SIZE (1 << 21)
#define REQUESTS_SIZE (1 << 22)
#define SHORT_PATH 256

enum cause {
	CAUSE_MARKED,
	CAUSE_UNJUDGED,
	CAUSE_LINK,   // the path went through a link that a task made
	CAUSE_FOLDER, // or through a folder that a task moved
	// These are a task's own doing.
	CAUSE_SEALED,
	CAUSE_QUOTA,
	CAUSE_FULL,
	CAUSE_SHARED,
	CAUSE_SOCKET,
	CAUSE_RENUMBERED,
	// These are the host's again.
	CAUSE_SUSPECT,
	CAUSE_LEADS_OUT,
};
EXPORT_ENUM(cause);

struct finding {
	__u32 task;
	__u8 use;
	__u8 refused;
	__u8 cause;
	__u32 kind;
	__u32 other; // the task that touched a shared file
};

// It may only grow at its end, since a later daemon reads what is left in the ring.
struct handoff {
	__u32 task;
	__u8 use;
	__u8 refused;
	struct process consumer;
	struct file_path path;
	struct file_id id;
	__u32 kind;
	__u32 other;
	__u8 cause;
	__u64 at;	// on the boot clock
	__u8 terminal[16]; // the consumer's, or empty
	__u32 terminal_device; // of the file system that a pseudo-terminal is on
};
RING(handoffs, struct handoff, ATTEMPTS_SIZE);

// How many handoffs found the ring full, and how many of those the daemon has logged.
MAP(handoffs_lost, ARRAY, __u32, __u64, 2, 0);

// What tasks cause at will gets only half of the ring.
static __always_inline struct handoff *begin_report(const struct finding *finding)
{
	bool by_task = finding->cause >= CAUSE_SEALED && finding->cause <= CAUSE_RENUMBERED;
	struct handoff *event = NULL;

	if (!by_task || bpf_ringbuf_query(&handoffs, BPF_RB_AVAIL_DATA) < ATTEMPTS_SIZE / 2)
		event = bpf_ringbuf_reserve(&handoffs, sizeof(*event), 0);
	if (!event) {
		__u64 *lost = THE(handoffs_lost);

		if (by_task)
			count_lost(finding->other ?: finding->task);
		else if (lost)
			__sync_fetch_and_add(lost, 1);
		return NULL;
	}
	event->task = finding->task;
	event->use = finding->use;
	event->refused = finding->refused;
	event->cause = finding->cause;
	event->kind = finding->kind;
	event->other = finding->other;
	event->id = (struct file_id){};
	event->at = bpf_ktime_get_boot_ns();

	struct tty_struct *terminal = running_terminal();
	struct dentry *name = BPF_CORE_READ(terminal, driver_data);

	event->terminal[0] = 0;
	if (terminal)
		bpf_core_read_str(event->terminal, sizeof(event->terminal), &terminal->name);
	event->terminal_device = BPF_CORE_READ(name, d_sb, s_dev);
	read_process(&event->consumer);
	return event;
}

// Returns whether the attempt is refused.
__noinline int report(const struct target *target, const struct finding *finding)
{
	if (!target || !finding)
		return true;

	struct handoff *event = begin_report(finding);

	if (event) {
		event->id = target->id;
		read_path(&event->path, (void *)target->dentry, (void *)target->mount);
		bpf_ringbuf_submit(event, 0);
	}
	return finding->refused;
}

enum job {
	JOB_WRITTEN,	// judge it, or mark what is in it
	JOB_HOST_WROTE, // it may be a new baseline
	JOB_ELSEWHERE,	// a task writes in this folder
	JOB_SUSPECT,	// the host may have put a task's content there
};
EXPORT_ENUM(job);

// Asks the daemon to look at a file. The path is within the file system, which
// means the same in every mount namespace. Its names follow this, as in a file_path.
struct job_request {
	struct file_id id;
	__u32 task;
	__u32 kind; // to read it as, whatever its name; or 0
	__u32 device;
	__u16 size;
	__u8 job;
	__u8 complete;
};
// The name of a map is its pin, so this and the next keep theirs.
RING(summonses, struct job_request, REQUESTS_SIZE);

// Files for which a request is on its way. The daemon's look removes the entry.
MAP(summoned, LRU_HASH, struct file_id, __u8, 1 << 14, 0);

struct climb {
	struct job_request *request;
	struct dentry *dentry;
};

static __always_inline long climb_step(struct climb *climb, const __u32 room)
{
	struct job_request *request = climb->request;
	struct dentry *dentry = climb->dentry, *parent = BPF_CORE_READ(dentry, d_parent);
	__u64 at = request->size;

	barrier_var(at);
	request->complete = parent == dentry;
	if (parent == dentry || at >= room)
		return 1;

	long size = bpf_probe_read_kernel_str((void *)(request + 1) + at, NAME_ROOM, (void *)name_of(dentry));

	request->size = at + size;
	climb->dentry = parent;
	return size <= 0 ? 1 : 0;
}

static long short_step(__u32 index, struct climb *climb)
{
	return climb_step(climb, SHORT_PATH);
}

static long middling_step(__u32 index, struct climb *climb)
{
	return climb_step(climb, PATH_ROOM);
}

static long long_step(__u32 index, struct climb *climb)
{
	return climb_step(climb, PATH_MAX);
}

static __always_inline bool try_request(const struct job_request *head, __u64 dentry, const __u32 room, void *step)
{
	struct job_request *request = bpf_ringbuf_reserve(&summonses, sizeof(*request) + room + NAME_ROOM, 0);

	if (!request)
		return false;

	struct climb climb = { request, (void *)dentry };

	*request = *head;
	bpf_loop(room, step, &climb, 0);
	if (!request->complete) {
		bpf_ringbuf_discard(request, 0);
		return false;
	}
	bpf_ringbuf_submit(request, 0);
	return true;
}

// A request that is lost leaves a config refused, and that refusal sends another.
// So a flood from tasks gets only half of the ring.
__noinline int request_job(const struct target *target, __u32 task, __u32 job, __u32 kind)
{
	if (!target)
		return 0;

	struct dentry *dentry = (void *)target->dentry;
	struct job_request head = { .id = target->id, .task = task, .kind = kind, .job = job };
	struct file_id id = target->id;
	__u8 *pending = bpf_map_lookup_elem(&summoned, &id), sent = job;

	if (!kind && ((pending && *pending == job) || bpf_ringbuf_query(&summonses, BPF_RB_AVAIL_DATA) > REQUESTS_SIZE / 2))
		return 0;
	head.device = BPF_CORE_READ(dentry, d_sb, s_dev);
	bpf_map_update_elem(&summoned, &id, &sent, BPF_ANY);
	if (!try_request(&head, target->dentry, SHORT_PATH, short_step) && !try_request(&head, target->dentry, PATH_MAX, long_step))
		bpf_map_delete_elem(&summoned, &id);
	return 0;
}

// For a file under a new name, of which an earlier request says nothing.
static __always_inline void request_job_again(const struct target *target, __u32 task, __u32 job)
{
	struct file_id id = target->id;

	bpf_map_delete_elem(&summoned, &id);
	request_job(target, task, job, 0);
}
