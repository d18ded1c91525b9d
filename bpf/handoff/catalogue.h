// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The catalogue in the kernel: which programs run which files, by their names.
// Names are kept as hashes, without case. pkg/internal/kernel/catalogue.go
// makes the same ones.
#pragma once

#include "../process.h"
#include "files.h"

#define FNV_BASIS 0xcbf29ce484222325ULL
#define FNV_PRIME 0x100000001b3ULL
#define GOLDEN 0x9e3779b97f4a7c15ULL
#define PATH_MAX 4096
#define WATCH_BITS 20

// A set of consumers has a bit for each, and these for how they take a script.
#define TAKES_OPERAND (1ULL << 63) // its first operand is one
#define SOURCES_BY_STAT (1ULL << 62) // it stats a descriptor that it reads code from
#define SOURCES_BY_DUP (1ULL << 61)  // it moves such a descriptor out of the way
#define CARRIES (1ULL << 60)	     // it keeps content in a store of its own, as git does
#define BUILDS (1ULL << 59)	     // what it writes is never a copy of what it has read
#define ANY_CONSUMER (BUILDS - 1)

// What part of a file's name a pattern gives.
enum part { PART_NAME, PART_STEM, PART_EXTENSION, PART_NONE, PART_FOLDER, PART_OUTER_FOLDER };
EXPORT_ENUM(part);

// The consumers for which a pattern's files are of each use.
struct pattern {
	__u64 config;
	__u64 startup;
	__u64 script;
	__u32 kind;  // of config
	__u8 common; // the name is mostly that of other things, so it counts only to a known consumer
	__u8 entry;  // it is in tools
};

MAP(programs, HASH, __u64, __u64, 4096, BPF_F_NO_PREALLOC);
MAP(patterns, HASH, __u64, struct pattern, 1 << 14, BPF_F_NO_PREALLOC);
// By pattern, the tools whose own entry file it is: they run it whenever they open it.
MAP(tools, HASH, __u64, __u64, 1 << 14, BPF_F_NO_PREALLOC);
// A Bloom filter of the names that the daemon wants to hear of.
MAP(watches, ARRAY, __u32, __u64, 1 << (WATCH_BITS - 6), 0);

static __always_inline __u64 add_letter(__u64 hash, __u8 c)
{
	return (hash ^ (c | 0x20)) * FNV_PRIME;
}

// The end of a path.
struct place {
	__u64 name;
	__u64 stem;	 // up to the first dot that does not begin the name; 0 if none
	__u64 extension; // from the last dot
	__u64 folders[2];
	__u64 text; // the address that is being read
};

static __always_inline void add_to_place(struct place *place, __u8 c)
{
	if (c == '/') {
		if (place->name != FNV_BASIS && place->name != add_letter(FNV_BASIS, '.')) {
			place->folders[1] = place->folders[0];
			place->folders[0] = place->name;
		}
		place->name = FNV_BASIS;
		place->stem = 0;
		return;
	}
	if (c == '.') {
		if (!place->stem && place->name != FNV_BASIS)
			place->stem = place->name;
		place->extension = FNV_BASIS;
	}
	place->name = add_letter(place->name, c);
	place->extension = add_letter(place->extension, c);
}

// Loops here keep their state where only a global function changes it. Linux
// 6.1 verifies a callback once, and would take first values for constants.
__noinline int read_letter(struct place *place, __u32 index)
{
	__u8 c = 0;

	if (!place || bpf_probe_read_kernel(&c, 1, (void *)place->text + index) || !c)
		return 1;
	add_to_place(place, c);
	return 0;
}

static long letter_step(__u32 index, struct place *place)
{
	return stop_if(read_letter(place, index));
}

// Adds a name, or a path, to a place.
__noinline int descend(struct place *place, __u64 text)
{
	if (!place)
		return 0;

	struct place copy = *place;

	add_to_place(&copy, '/');
	copy.extension = 0;
	copy.text = text;
	bpf_loop(PATH_MAX, letter_step, &copy, 0);
	*place = copy;
	return 0;
}

static __always_inline __u64 name_of(struct dentry *dentry)
{
	return (__u64)BPF_CORE_READ(dentry, d_name.name);
}

// Reads a dentry's place: on its own file system or, given a mount, as mounted.
__noinline int locate(struct place *place, __u64 address, __u64 vfsmount)
{
	struct mount *mount = outer_mount((void *)vfsmount);
	struct dentry *dentry = (void *)address, *root = vfsmount ? BPF_CORE_READ(mount, mnt.mnt_root) : NULL;
	__u64 names[3];

	if (!place)
		return 0;
#pragma unroll
	for (int i = 0; i < 3; i++) {
		if (dentry == root)
			dentry = BPF_CORE_READ(mount, mnt_mountpoint);
		names[i] = name_of(dentry);
		dentry = BPF_CORE_READ(dentry, d_parent);
	}
	*place = (struct place){ .name = FNV_BASIS };
#pragma unroll
	for (int i = 2; i >= 0; i--)
		descend(place, names[i]);
	return 0;
}

static __always_inline __u64 mix(__u64 hash, __u64 more)
{
	hash = (hash ^ more) * GOLDEN;
	return hash ^ hash >> 32;
}

// A sight is a use, with the kind of config above its 8 bits. Of two, the greater
// by this rank counts.
static __always_inline __u8 rank(__u64 sight)
{
	return sight & USE_CONFIG ? 3 : sight & USE_STARTUP ? 2 : sight & USE_SCRIPT ? 1 : 0;
}

static __always_inline __u64 graver(__u64 a, __u64 b)
{
	return rank(b) > rank(a) ? b : a;
}

__noinline __u64 match_pattern(__u64 best, __u64 key, __u64 consumers)
{
	struct pattern *pattern = bpf_map_lookup_elem(&patterns, &key);

	if (!pattern || (pattern->common && consumers == ANY_CONSUMER))
		return best;
	if (pattern->config & consumers)
		return graver(best, (__u64)pattern->kind << 8 | USE_CONFIG);

	__u64 *runners = pattern->entry && consumers != ANY_CONSUMER ? bpf_map_lookup_elem(&tools, &key) : NULL;

	if (runners && *runners & consumers && !running_terminal())
		return graver(best, USE_STARTUP);
	return graver(best, pattern->startup & consumers ? USE_STARTUP : pattern->script & consumers ? USE_SCRIPT : 0);
}

// Says what a place is to these consumers. Longer patterns come first.
__noinline __u64 match_place(const struct place *place, __u64 consumers)
{
	__u64 best = 0;

	if (!place)
		return 0;
#pragma unroll // Linux 6.1 takes some loops in a global function for recursion
	for (int depth = 2; depth >= 0; depth--) {
		__u64 parts[] = { place->name, place->stem, place->extension, 0 };

#pragma unroll
		for (int part = PART_NAME; part <= PART_NONE; part++) {
			__u64 key = mix(mix(GOLDEN, part), parts[part]);

			for (int i = 0; i < depth; i++)
				key = mix(key, place->folders[i]);
			best = match_pattern(best, key, consumers);
		}
	}
	return best;
}

// Whether a pattern has a folder of this name.
static __always_inline bool names_folder(__u64 name)
{
	__u64 key = mix(mix(GOLDEN, PART_FOLDER), name);

	return bpf_map_lookup_elem(&patterns, &key);
}

static __always_inline bool is_watched(__u64 word, __u8 tag)
{
	__u32 bit = ((word | 0x2020202020202020ULL) + tag) * GOLDEN >> (64 - WATCH_BITS), index = bit / 64;
	__u64 *bits = bpf_map_lookup_elem(&watches, &index);

	return bits && *bits >> bit % 64 & 1;
}

// The last 8 bytes of a name, or all of a shorter one in the high bytes.
static __always_inline __u64 tail_of(const void *name, __u32 size)
{
	__u64 tail = 0;

	bpf_probe_read_kernel(&tail, sizeof(tail), name + size - sizeof(tail));
	return size >= 8 ? tail : tail & ~0ULL << 8 * (8 - size);
}

static __always_inline __u64 dentry_tail(struct dentry *dentry)
{
	return tail_of((void *)name_of(dentry), BPF_CORE_READ(dentry, d_name.len));
}

// Whether the daemon may want to hear of a name. It runs for each file that a
// task writes, so it looks only at the two ends of the name and at the folder's.
// A folder such as lib counts only within the one that its pattern gives.
static __always_inline bool watched(const void *name, __u32 size, __u64 folder, __u64 dentry)
{
	__u64 tail = tail_of(name, size);
	__u32 head = 0;

	bpf_probe_read_kernel(&head, sizeof(head), name);
	if (is_watched(tail, PART_NAME) || is_watched(tail >> 32, PART_EXTENSION) || is_watched(head, PART_STEM) ||
	    is_watched(folder, PART_FOLDER))
		return true;
	return is_watched(folder, PART_NONE) &&
	       is_watched(dentry_tail(BPF_CORE_READ((struct dentry *)dentry, d_parent, d_parent)), PART_OUTER_FOLDER);
}

__noinline int watched_dentry(__u64 address)
{
	struct dentry *dentry = (void *)address;

	return watched((void *)name_of(dentry), BPF_CORE_READ(dentry, d_name.len), dentry_tail(BPF_CORE_READ(dentry, d_parent)), address);
}
