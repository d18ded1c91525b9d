// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Marks: which files a task has written.
#pragma once

#include "files.h"
#include "tasks.h"

#define MAX_SHARDS 16
#define DEVICE_GROUPS 64
#define JOURNAL_SIZE (1 << 22)

// A mark is in force while its two counters differ. Clearing one never deletes
// it, so a write that races with an approval always wins.
struct mark {
	__u32 writes;
	__u32 cleared;
	__u32 task;
	__u32 written_at; // seconds on the boot clock
	__u8 guarded_uses;
	__u8 refused_uses;
	__u8 approved; // by a person, rather than undone
	__u8 folder;   // it was moved, and stands for all below it until the daemon has marked those
};

MAP(marks, HASH, struct file_id, struct mark, 1 << 21, BPF_F_NO_PREALLOC);

// More maps like marks. The daemon adds one before the room runs out, so what
// ended tasks left never starves a running one.
struct shard {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(key_size, sizeof(struct file_id));
	__uint(value_size, sizeof(struct mark));
	__uint(max_entries, 1);
	__uint(map_flags, BPF_F_NO_PREALLOC);
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__type(key, __u32);
	__uint(max_entries, MAX_SHARDS);
	__uint(pinning, LIBBPF_PIN_BY_NAME);
	__array(values, struct shard);
} shelves SEC(".maps");

// Written only by BPF.
struct census {
	__s64 marks; // made less deleted, on top of those that the daemon counted once
	__u64 unjournaled;
	__u32 moves[DEVICE_GROUPS]; // of folders
};

// Written only by the daemon.
struct plan {
	__s64 room; // the census that would fill every shard
	__u32 shards;
	__u32 quota;
	__u32 settled[DEVICE_GROUPS]; // the moves that it has dealt with
};

MAP(censuses, ARRAY, __u32, struct census, 1, 0);
MAP(plans, ARRAY, __u32, struct plan, 1, 0);

// For the daemon alone: the file system whose stored marks each device has been given.
MAP(restored, HASH, __u32, __u64, 1 << 16, BPF_F_NO_PREALLOC);

#define THE(map) ({ __u32 zero = 0; bpf_map_lookup_elem(&map, &zero); })

// Spares most of the host's opens a lookup among the marks. A byte is set before any file that falls on it
// gets one, and is never cleared. The map is not pinned, so each daemon's programs begin with a fresh one.
#define SIEVE_SIZE (1 << 21)
#define SIEVE_STRIDE 0x9e3779b1ULL

struct sieve {
	__u8 seen[SIEVE_SIZE];
	__u64 whole; // the daemon has added the marks that are older than these programs
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, struct sieve);
	__uint(max_entries, 1);
	__uint(map_flags, BPF_F_MMAPABLE);
} sieve SEC(".maps");

static __always_inline __u64 sieve_place(const struct file_id *id)
{
	return (id->inode + id->device * SIEVE_STRIDE) % SIEVE_SIZE;
}

static __always_inline bool may_have_mark(const struct file_id *id)
{
	struct sieve *own = THE(sieve);

	return !own || !own->whole || own->seen[sieve_place(id)];
}

static __always_inline void note_in_sieve(const struct file_id *id)
{
	struct sieve *own = THE(sieve);

	if (own)
		own->seen[sieve_place(id)] = 1;
}

// A mark as it is after a change. One that is gone is all zeros.
struct entry {
	struct file_id id;
	struct mark mark;
};
RING(journal, struct entry, JOURNAL_SIZE);

static __always_inline __u32 group_of(__u32 device)
{
	return (device + (device >> 20) * 7) % DEVICE_GROUPS;
}

// Whether a file on this device may lie in a folder that is marked.
static __always_inline bool unsettled(__u32 device)
{
	struct census *census = THE(censuses);
	struct plan *plan = THE(plans);
	__u32 group = group_of(device);

	return census && plan && census->moves[group] != plan->settled[group];
}

// Returns the shard that holds a mark, or MAX_SHARDS.
__noinline __u32 shard_of(const struct file_id *wanted)
{
	if (!wanted)
		return MAX_SHARDS;

	struct file_id id = *wanted;

	for (__u32 i = 0; i < MAX_SHARDS; i++) {
		__u32 index = i;
		void *shard = bpf_map_lookup_elem(&shelves, &index);

		if (!shard)
			break;
		if (bpf_map_lookup_elem(shard, &id))
			return i;
	}
	return MAX_SHARDS;
}

static __always_inline struct mark *exact_mark(const struct file_id *id)
{
	struct mark *mark = bpf_map_lookup_elem(&marks, id);
	struct plan *plan;

	if (mark || !(plan = THE(plans)) || !plan->shards)
		return mark;

	__u32 index = shard_of(id);
	void *shard = bpf_map_lookup_elem(&shelves, &index);

	return shard ? bpf_map_lookup_elem(shard, id) : NULL;
}

static __always_inline struct mark *find_mark(const struct file_id *wanted)
{
	struct file_id id = *wanted;
	struct mark *mark = exact_mark(&id);

	if (mark || !id.subvolume)
		return mark;
	// Programs that were loaded before the btrfs module could not read subvolumes.
	id.subvolume = 0;
	return bpf_map_lookup_elem(&marks, &id);
}

static __always_inline bool in_force(const struct mark *mark)
{
	return mark && mark->writes != mark->cleared;
}

static __always_inline void count_marks(__u32 task, __s64 change)
{
	struct usage *usage = find_usage(task);

	if (usage && find_task(task))
		__sync_fetch_and_add(&usage->marks, change);
}

// Call this after the change. The mark is copied once the entry has its place,
// so of two changes that race, the later entry holds both.
static __always_inline void journal_mark(const struct file_id *id, const struct mark *mark)
{
	struct entry *entry = bpf_ringbuf_reserve(&journal, sizeof(*entry), 0);

	if (!entry) {
		struct census *census = THE(censuses);

		if (census)
			__sync_fetch_and_add(&census->unjournaled, 1);
		return;
	}
	entry->id = *id;
	entry->mark = mark ? *mark : (struct mark){};
	bpf_ringbuf_submit(entry, BPF_RB_NO_WAKEUP); // the daemon polls
}

// Gives a file that has no mark one that is not in force, if there is room.
__noinline int track(const struct file_id *wanted)
{
	struct census *census = THE(censuses);
	struct mark fresh = {};

	if (!wanted || !census)
		return 0;

	struct file_id id = *wanted;

	note_in_sieve(&id);

	int error = bpf_map_update_elem(&marks, &id, &fresh, BPF_NOEXIST); // Linux 6.1 sets only these bits
	const int full = -7; // E2BIG

	for (__u32 i = 0; i < MAX_SHARDS && error == full; i++) {
		__u32 index = i;
		void *shard = bpf_map_lookup_elem(&shelves, &index);

		if (!shard)
			break;
		error = bpf_map_update_elem(shard, &id, &fresh, BPF_NOEXIST);
	}
	if (!error)
		__sync_fetch_and_add(&census->marks, 1);
	return 0;
}

static __always_inline void forget(const struct file_id *id, const struct mark *mark)
{
	struct census *census = THE(censuses);
	__u32 task = mark->task;
	bool counted = in_force(mark);

	if ((int)bpf_map_delete_elem(&marks, id)) {
		__u32 index = shard_of(id);
		void *shard = bpf_map_lookup_elem(&shelves, &index);

		if (!shard || (int)bpf_map_delete_elem(shard, id))
			return;
	}
	if (counted)
		count_marks(task, -1);
	if (task)
		journal_mark(id, NULL);
	if (census)
		__sync_fetch_and_add(&census->marks, -1);
}

// Counts a write, and returns whether that put the mark in force.
static __always_inline bool count_write(struct mark *mark, __u32 *writes)
{
	*writes = __sync_add_and_fetch(&mark->writes, 1);
	if (*writes != mark->cleared)
		return *writes - 1 == mark->cleared;
	__sync_fetch_and_add(&mark->writes, 1); // the counter has come full circle
	return false;
}

// Marks a file with the task, uses and folder flag of another mark. It returns
// -1 if there is no room. If it put the mark in force, it returns the value of
// cleared that would take that back; otherwise 0.
__noinline __s64 set_mark(const struct file_id *wanted, const struct mark *like)
{
	if (!wanted || !like)
		return -1;

	struct file_id id = *wanted;
	struct mark *mark = exact_mark(&id);

	note_in_sieve(&id); // an earlier daemon's programs may have just made the mark
	if (!mark) {
		track(&id);
		mark = exact_mark(&id);
		if (!mark)
			return -1;
	}

	bool was_clear = !in_force(mark);
	// A lenient task does not loosen what a strict one wrote.
	__u8 guarded = like->guarded_uses | (was_clear ? 0 : mark->guarded_uses);
	__u8 refused = like->refused_uses | (was_clear ? 0 : mark->refused_uses);
	bool news = mark->task != like->task || mark->guarded_uses != guarded || mark->refused_uses != refused;

	if (!was_clear && mark->task != like->task)
		count_marks(mark->task, -1);
	if (was_clear || mark->task != like->task)
		count_marks(like->task, 1);
	mark->guarded_uses = guarded;
	mark->refused_uses = refused;
	mark->task = like->task;
	mark->written_at = like->written_at ?: boot_seconds();
	mark->approved = 0;
	mark->folder = like->folder;

	__u32 writes;
	bool fresh = count_write(mark, &writes);

	if (fresh || news || like->folder)
		journal_mark(&id, mark);

	struct census *census = like->folder ? THE(censuses) : NULL;

	if (census) // after the entry, which the daemon relies on
		__sync_fetch_and_add(&census->moves[group_of(id.device)], 1);
	return fresh ? writes : 0;
}

// Lifts a mark, unless it has been written since it had this count of writes.
static __always_inline void clear_mark(const struct file_id *id, struct mark *mark, __u32 writes, bool approved)
{
	if (!in_force(mark) || mark->writes != writes)
		return;
	mark->approved = approved;
	__sync_lock_test_and_set(&mark->cleared, writes);
	if (!in_force(mark))
		count_marks(mark->task, -1);
	journal_mark(id, mark);
}

// What the daemon found in a config. It holds only for that count of writes,
// and for the kind of config that the file was read as.
struct judgement {
	__u32 writes;
	__u32 kind;
	__u8 use; // what reading it amounts to; 0 if it is harmless
	__u8 asked;  // it is only a script to a program that a person has started
	__u8 binary; // of a program, whose kind is 0: no editor would save it
};

MAP(judgements, HASH, struct file_id, struct judgement, 1 << 18, BPF_F_NO_PREALLOC);

static __always_inline struct judgement *find_judgement(const struct file_id *wanted, const struct mark *mark)
{
	struct file_id id = *wanted;
	struct judgement *judgement = bpf_map_lookup_elem(&judgements, &id);

	return judgement && judgement->writes == mark->writes ? judgement : NULL;
}
