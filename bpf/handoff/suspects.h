// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Suspects: the host's files that may hold a task's content.
//
// A mark is on an inode, so a copy has none. A host process that has read what
// awaits review is tainted, and what it writes is suspect. The daemon then marks
// the file if its content is a task's, and acquits it otherwise. Nothing waits
// for that: until then a suspect is refused only if it is like what awaits review.
#pragma once

#include "consumers.h"
#include "reports.h"

#define TAINTED_ANCESTORS 3
#define OWN_DESCRIPTORS 64
#define PIPE_DESCRIPTORS 16
#define SIBLINGS 32
#define SIBLING_DESCRIPTORS 8
#define PIPELINE_START (2 * SECOND) // within which a shell has started all of one
#define AWAITED_KIND (1ULL << 63)
#define AWAITED_NAME (1ULL << 62)

// Of the content that awaits review with one size or name, or in one kind of config.
struct awaited {
	__u32 task;
	__u32 spared; // for a name, the size of the host's version
	__u8 guarded_uses;
	__u8 refused_uses;
	__u8 carried; // it is in a repository's objects, or may come to be
};

// Of a process.
struct taint {
	__u64 started;	// tells it from a later one with its number
	__u64 kinds;	// a bit for each kind of config that it has read
	__u64 piped_at; // when a child last read such content with a pipe for its output
	__u64 piped_kinds;
	__u64 pipe;		// the inode of that pipe
	struct awaited vacated; // the marked file that it last moved out of the way
	__u32 vacated_name;	// the kernel's hash of that file's folder and name
	__u8 has_read;
};

struct suspect {
	__u64 kinds;
	__u32 writes;
	__u8 tainted; // its writer was; or else that is only a program that carries content
	__u8 carried;
	__u8 writer[16];
	struct awaited edited; // the task's file of which it is the host's new version, if any
};

MAP(taints, LRU_HASH, __u32, struct taint, 1 << 12, 0);
MAP(suspects, HASH, struct file_id, struct suspect, 1 << 18, BPF_F_NO_PREALLOC);
// Written only by the daemon: the count of writes at which it judged a suspect.
MAP(acquittals, HASH, struct file_id, __u32, 1 << 18, BPF_F_NO_PREALLOC);
MAP(awaits, HASH, __u64, struct awaited, 1 << 17, BPF_F_NO_PREALLOC);

enum vigil { VIGIL_AWAITING, VIGIL_DAEMON };
EXPORT_ENUM(vigil);
// Whether anything awaits review; and the daemon's process, which reads it all.
MAP(vigils, ARRAY, __u32, __u32, 2, 0);

static __always_inline __u32 *vigil(__u32 index)
{
	return bpf_map_lookup_elem(&vigils, &index);
}

static __always_inline bool is_vigilant(void)
{
	__u32 *awaiting = vigil(VIGIL_AWAITING);

	return awaiting && *awaiting;
}

static __always_inline __u64 kind_bit(__u32 kind)
{
	return 2ULL << kind % 63;
}

static __always_inline __u16 mode_of(const struct target *target)
{
	struct inode *inode = (void *)target->inode;

	return BPF_CORE_READ(inode, i_mode);
}

static __always_inline struct suspect *find_suspect(const struct file_id *wanted)
{
	struct file_id id = *wanted;

	return bpf_map_lookup_elem(&suspects, &id);
}

static __always_inline bool is_acquitted(const struct file_id *wanted, const struct suspect *suspect)
{
	struct file_id id = *wanted;
	__u32 *writes = bpf_map_lookup_elem(&acquittals, &id);

	return writes && *writes == suspect->writes;
}

static __always_inline struct taint *taint_of(struct task_struct *thread)
{
	__u32 pid = BPF_CORE_READ(thread, tgid);
	struct taint *taint = bpf_map_lookup_elem(&taints, &pid);

	return taint && taint->started == BPF_CORE_READ(thread, group_leader, start_time) ? taint : NULL;
}

__noinline int begin_taint(__u64 address)
{
	struct task_struct *thread = (void *)address;
	struct taint fresh = { BPF_CORE_READ(thread, group_leader, start_time) };
	__u32 pid = BPF_CORE_READ(thread, tgid);

	return taint_of(thread) ? 0 : bpf_map_update_elem(&taints, &pid, &fresh, BPF_ANY);
}

static __always_inline bool is_pipe(struct file *file)
{
	return file && type_of(BPF_CORE_READ(file, f_inode)) == PIPE;
}

// A shell closes a pipeline's pipes. A program that reads its child's output, as tar does gzip's, holds one.
__noinline int holds_pipe(__u64 inode)
{
	for (int fd = 3; fd < PIPE_DESCRIPTORS; fd++) {
		struct file *file = file_of_descriptor(fd);

		if ((__u64)BPF_CORE_READ(file, f_inode) == inode)
			return is_pipe(file);
	}
	return false;
}

#define TAINTED 1ULL // beside the kinds' bits

static __always_inline __u64 title_of(struct task_struct *thread)
{
	__u64 title = 0;

	bpf_probe_read_kernel_str(&title, sizeof(title), (void *)thread + bpf_core_field_offset(struct task_struct, comm));
	return title;
}

// Whether an ancestor can hand the caller what it has read: as the same program, or on its input.
// What a person starts from a shell or an editor that once read something is neither.
__noinline int is_fed_by(__u64 ancestor)
{
	struct file *input = file_of_descriptor(0);
	__u16 type = input ? type_of(BPF_CORE_READ(input, f_inode)) : 0;

	return type == PIPE || type == SOCKET || type == REGULAR || title_of((void *)ancestor) == title_of(current_thread());
}

// Returns 0, or the kinds that the caller has read or may have been sent, with TAINTED.
__noinline __u64 running_taint(void)
{
	struct task_struct *process = current_thread();
	__u64 kinds = 0, started = BPF_CORE_READ(process, group_leader, start_time);

#pragma unroll
	for (int i = 0; i <= TAINTED_ANCESTORS; i++) {
		struct taint *taint = BPF_CORE_READ(process, tgid) > 1 ? taint_of(process) : NULL;

		if (taint && taint->has_read && (i == 0 || is_fed_by((__u64)process)))
			kinds |= taint->kinds | TAINTED;
		if (i == 0 && taint && taint->pipe && holds_pipe(taint->pipe))
			kinds |= taint->piped_kinds | TAINTED;
		if (i == 1 && taint && taint->piped_at && taint->piped_at + PIPELINE_START > started && is_pipe(file_of_descriptor(0)))
			kinds |= taint->piped_kinds | TAINTED;
		process = BPF_CORE_READ(process, real_parent);
	}
	return kinds;
}

__noinline int make_suspect(const struct file_id *wanted, __u64 taint, int carried)
{
	if (!wanted)
		return false;

	struct file_id id = *wanted;
	struct suspect fresh = {};
	struct mark *mark = find_mark(&id);

	if (in_force(mark))
		return false;
	if (!mark)
		track(&id); // so that the one lookup at each open finds it
	bpf_map_update_elem(&suspects, &id, &fresh, BPF_NOEXIST);

	struct suspect *suspect = bpf_map_lookup_elem(&suspects, &id);

	if (!suspect)
		return false;
	// What a carrier's parents have read must not make it trip over its own config.
	suspect->kinds = carried ? 0 : taint;
	suspect->tainted = taint != 0;
	suspect->carried = carried;
	suspect->edited.task = 0;
	bpf_get_current_comm(suspect->writer, sizeof(suspect->writer));
	__sync_fetch_and_add(&suspect->writes, 1);
	return true;
}

// An editor may save by moving a file away and writing another. That is still the task's, whatever the host has added.
__noinline int note_vacated(const struct target *target)
{
	struct mark *mark = target ? find_mark(&target->id) : NULL;
	struct taint *taint = taint_of(current_thread());

	if (!mark || !taint || !taint->has_read)
		return 0;

	struct judgement *judgement = find_judgement(&target->id, mark);
	struct dentry *dentry = (void *)target->dentry;

	if (judgement && (judgement->kind || judgement->binary))
		return 0;
	taint->vacated = (struct awaited){ mark->task, 0, mark->guarded_uses, mark->refused_uses };
	taint->vacated_name = BPF_CORE_READ(dentry, d_name.hash);
	return 0;
}

__noinline int note_edited(const struct target *target)
{
	struct suspect *suspect = target ? find_suspect(&target->id) : NULL;
	struct taint *taint = taint_of(current_thread());

	if (!suspect || !taint || !taint->vacated.task)
		return 0;

	struct dentry *dentry = (void *)target->dentry;

	if (taint->vacated_name == BPF_CORE_READ(dentry, d_name.hash)) {
		suspect->edited = taint->vacated;
		taint->vacated.task = 0;
	}
	return 0;
}

// For a host process's open for writing, or its new link.
__noinline int suspect_write(const struct target *target)
{
	if (!target || !is_vigilant() || (mode_of(target) >> 12 != REGULAR && mode_of(target) >> 12 != LINK))
		return 0;

	__u64 taint = running_taint(), consumers = running_consumers();
	bool carrier = consumers & CARRIES;
	__u16 mode = mode_of(target);

	// A carrier can have had the content since before a reboot. It gives a file
	// its mode at once, and makes its own store read-only.
	if (carrier ? !(mode & 0111) && !watched_dentry(target->dentry) && (mode & 0222 || !taint) : !taint)
		return 0;
	if (consumers & BUILDS || !make_suspect(&target->id, taint, carrier))
		return 0;
	if (!carrier)
		note_edited(target);
	return request_job(target, 0, JOB_SUSPECT, 0);
}

// A walk over the files that are already open for writing as a process is tainted: its own, and then its pipeline's or its children's.
struct spread {
	__u64 process;
	__u64 siblings; // the head of their list, or 0 if they get nothing from it
	__u64 taint;
	__u8 only_output; // a carrier's other files are its own, and are judged as it opens them
};

// Returns the address of a file to suspect, 0 for none, or 1 at the end.
__noinline __u64 next_descriptor(struct spread *spread, __u32 index)
{
	if (!spread)
		return 1;

	struct task_struct *process = (void *)spread->process;
	__u32 fd = index < OWN_DESCRIPTORS ? index : index % SIBLING_DESCRIPTORS;

	if (index >= OWN_DESCRIPTORS && !fd) {
		__u64 sibling = bpf_core_field_offset(struct task_struct, sibling);
		__u64 next = (__u64)pointer_at((void *)(index == OWN_DESCRIPTORS ? spread->siblings : spread->process + sibling));

		if (!next || next == spread->siblings)
			return 1;
		spread->process = next - sibling;
		return 0;
	}

	struct file *file = spread->only_output && fd != 1 ? NULL : descriptor_of(process, fd);

	if (!file || !(BPF_CORE_READ(file, f_mode) & FMODE_WRITE) || type_of(BPF_CORE_READ(file, f_inode)) != REGULAR)
		return 0;
	return index < OWN_DESCRIPTORS || is_pipe(descriptor_of(process, 0)) ? (__u64)file : 0;
}

static long spread_step(__u32 index, struct spread *spread)
{
	__u64 file = next_descriptor(spread, index);
	struct target target = {};

	if (file > 1 && target_file(&target, file) && make_suspect(&target.id, spread->taint, false))
		request_job(&target, 0, JOB_SUSPECT, 0);
	return stop_if(file == 1);
}

// Returns 0, or the taint that comes of reading a file.
__noinline __u64 taint_from(const struct target *target)
{
	struct mark *mark = target ? find_mark(&target->id) : NULL;
	__u32 *daemon = vigil(VIGIL_DAEMON);

	if (!mark || !daemon || *daemon == bpf_get_current_pid_tgid() >> 32)
		return 0;

	__u16 mode = mode_of(target);

	if (!in_force(mark)) { // it may be an archive, or an object of git's, which no digest would match
		struct suspect *suspect = find_suspect(&target->id);

		return suspect && suspect->tainted && !(mode & 0111 && is_acquitted(&target->id, suspect)) ? suspect->kinds | TAINTED : 0;
	}

	struct judgement *judgement = find_judgement(&target->id, mark);

	if (judgement && judgement->use)
		return kind_bit(judgement->kind) | TAINTED;
	return mode & 0111 || !(mode & 0222) || (!judgement && watched_dentry(target->dentry)) ? TAINTED : 0;
}

// Taints the caller, and returns whether that is news.
__noinline int add_taint(struct spread *spread)
{
	struct task_struct *current = current_thread(), *parent = BPF_CORE_READ(current, real_parent);

	if (!spread || begin_taint((__u64)current))
		return false;

	struct taint *own = taint_of(current);

	if (!own || (own->has_read && !(spread->taint & ~own->kinds)))
		return false;
	spread->process = (__u64)current;
	spread->taint = own->kinds |= spread->taint;
	own->has_read = 1;
	if (!is_pipe(file_of_descriptor(1)) || begin_taint((__u64)parent))
		return true;

	struct taint *shell = taint_of(parent);

	if (shell) {
		struct file *output = file_of_descriptor(1);

		shell->piped_at = bpf_ktime_get_ns();
		shell->piped_kinds = spread->taint;
		shell->pipe = (__u64)BPF_CORE_READ(output, f_inode);
	}
	spread->siblings = (__u64)parent + bpf_core_field_offset(struct task_struct, children);
	return true;
}

// For a host process's open for reading.
__noinline int note_read(const struct target *target)
{
	struct spread spread = { .taint = taint_from(target) };
	__u64 consumers = spread.taint ? running_consumers() : 0;

	if (!spread.taint || consumers & BUILDS || !add_taint(&spread) || !is_vigilant())
		return 0;
	spread.only_output = (consumers & CARRIES) != 0;
	bpf_loop(OWN_DESCRIPTORS + SIBLINGS * SIBLING_DESCRIPTORS, spread_step, &spread, 0);
	spread.process = (__u64)current_thread();
	spread.siblings = spread.process + bpf_core_field_offset(struct task_struct, children);
	if ((__u64)pointer_at((void *)spread.siblings) != spread.siblings)
		bpf_loop(OWN_DESCRIPTORS + SIBLINGS * SIBLING_DESCRIPTORS, spread_step, &spread, 0);
	return 0;
}

// Gives a mark the task and uses of what an unjudged suspect is like, and returns whether there is any.
__noinline int find_likeness(const struct target *target, __u64 sight, struct mark *like)
{
	struct suspect *suspect = target && like ? find_suspect(&target->id) : NULL;

	if (!suspect || sight & USE_SCRIPT || is_acquitted(&target->id, suspect) || in_force(find_mark(&target->id)))
		return false;

	struct inode *inode = (void *)target->inode;
	__u32 kind = sight >> 8;
	__u64 key = kind ? AWAITED_KIND | kind : BPF_CORE_READ(inode, i_size);
	struct awaited *awaited = suspect->edited.task && !kind ? &suspect->edited : bpf_map_lookup_elem(&awaits, &key);

	if (!awaited && !kind && suspect->tainted) { // a merge may have put a task's lines in it
		struct dentry *dentry = (void *)target->dentry;
		__u64 size = key;

		key = 0;
		bpf_probe_read_kernel_str(&key, sizeof(key), (void *)name_of(dentry));
		key |= AWAITED_NAME;
		awaited = bpf_map_lookup_elem(&awaits, &key);
		if (awaited && awaited->spared == size)
			return false;
	}
	if (!awaited || (kind && !(suspect->carried ? awaited->carried : suspect->kinds & kind_bit(kind))))
		return false;
	like->task = awaited->task;
	like->guarded_uses = awaited->guarded_uses;
	like->refused_uses = awaited->refused_uses;
	return true;
}
