// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the calling process is, and what a file that it opens is to it.
#pragma once

#include "catalogue.h"

// A program's name is the letters that it begins with, so python3.11 is python, and
// Nix's .git-wrapped is git. Failing that, it goes on past a hyphen or an underscore.
// A process's title must end there, since it can be the name of any script.
__noinline __u64 consumers_named(__u64 text, int title)
{
	__u8 name[16] = {};
	__u64 hash = FNV_BASIS;

	bpf_probe_read_kernel(name, 1, (void *)text);
	bpf_probe_read_kernel_str(name, sizeof(name), (void *)text + (!title && name[0] == '.'));
	for (int i = 0; i < sizeof(name); i++) {
		if ((__u8)((name[i] | 0x20) - 'a') >= 26) {
			__u64 key = hash;
			__u64 *consumers = bpf_map_lookup_elem(&programs, &key);

			if (consumers && !(title && name[i] & ~' '))
				return *consumers;
			if (name[i] != '-' && name[i] != '_')
				return 0;
		}
		hash = add_letter(hash, name[i]);
	}
	return 0;
}

// The search of a command line for the script that an interpreter was given.
struct operands {
	struct place place;
	__u64 wanted;
	__u64 consumers; // that the operands name, as in `node /usr/bin/yarn`
	__u32 length;
	__u8 first, second;
	__u8 started, after_option, plain, found, module;
};

// The script is the first operand. A plain word after an option may be that
// option's value, so the search goes on past it.
static __always_inline bool end_argument(struct operands *o)
{
	bool option = o->first == '-', maybe_value = o->after_option && o->plain;

	if (!o->started++)
		return false;
	o->started = 1;
	o->after_option = option;
	if (option && (o->length <= 2 || o->second != 'm')) {
		o->module = o->length == 2 && o->second == 'm';
		return o->length == 2 && o->second == 'c';
	}

	__u64 name = o->place.stem ?: o->place.name;
	__u64 *consumers = bpf_map_lookup_elem(&programs, &name);

	if (consumers)
		o->consumers |= *consumers & ANY_CONSUMER;
	if (option || o->module) // as in `python -mpytest` and `python -m pytest`
		return !option || consumers;
	o->found |= o->place.name == o->wanted;
	return !maybe_value;
}

__noinline int read_argument_letter(struct operands *o, __u32 index)
{
	__u8 c = 0;

	if (!o || bpf_probe_read_user(&c, 1, (void *)o->place.text + index))
		return 1;
	if (!c) {
		bool done = end_argument(o);

		add_to_place(&o->place, '/');
		o->length = o->first = 0;
		o->plain = true;
		return done;
	}
	if (!o->length)
		o->first = c;
	if (o->length == 2 && o->first == '-' && o->second == 'm')
		add_to_place(&o->place, '/'); // a module's name begins
	if (o->length++ == 1)
		o->second = c;
	if (c == '.' || c == '/' || c == ' ' || c == '(')
		o->plain = false;
	add_to_place(&o->place, c);
	return 0;
}

static long argument_step(__u32 index, struct operands *operands)
{
	return stop_if(read_argument_letter(operands, index));
}

// Returns the consumers that the operands name, with TAKES_OPERAND if the
// script among them has the wanted name.
__noinline __u64 search_operands(__u64 wanted)
{
	struct task_struct *current = current_thread();
	struct mm_struct *mm = BPF_CORE_READ(current, mm);
	__u64 start = BPF_CORE_READ(mm, arg_start), size = BPF_CORE_READ(mm, arg_end) - start;
	struct operands operands = { .place.text = start, .wanted = wanted };

	bpf_loop(size < 2 * PATH_MAX ? size : 2 * PATH_MAX, argument_step, &operands, 0);
	return operands.consumers | (operands.found ? TAKES_OPERAND : 0);
}

// A script that the host has executed. Its interpreter opens it again by name,
// and that is still the exec, whatever a task has put there meanwhile.
struct launch {
	__u64 started; // tells the process from a later one with its number
	__u64 name;
};

MAP(launches, LRU_HASH, __u32, struct launch, 1 << 14, 0);

__noinline int note_launch(__u64 dentry)
{
	struct task_struct *current = current_thread();
	struct place place = {};
	__u32 pid = BPF_CORE_READ(current, tgid);

	descend(&place, name_of((void *)dentry));

	struct launch launch = { BPF_CORE_READ(current, group_leader, start_time), place.name };

	return bpf_map_update_elem(&launches, &pid, &launch, BPF_ANY);
}

static __always_inline __u64 launched_name(struct task_struct *current)
{
	__u32 pid = BPF_CORE_READ(current, tgid);
	struct launch *launch = bpf_map_lookup_elem(&launches, &pid);

	return launch && launch->started == BPF_CORE_READ(current, group_leader, start_time) ? launch->name : 0;
}

static __always_inline bool is_version(struct dentry *dentry)
{
	__u8 start[2] = {};

	bpf_probe_read_kernel(start, sizeof(start), (void *)name_of(dentry));
	return (__u8)(start[0] - '0') < 10 || (start[0] == 'v' && (__u8)(start[1] - '0') < 10);
}

// A program that is named by its version goes by the two folders above it, as in claude/versions/2.1.0.
static __always_inline __u64 consumers_at(struct dentry *exe)
{
	struct dentry *folder = BPF_CORE_READ(exe, d_parent);

	if (!is_version(exe))
		return consumers_named(name_of(exe), false);
	return consumers_named(name_of(folder), false) ?: consumers_named(name_of(BPF_CORE_READ(folder, d_parent)), false);
}

__noinline __u64 running_consumers(void)
{
	struct task_struct *current = current_thread(), *leader = BPF_CORE_READ(current, group_leader);

	return consumers_at(BPF_CORE_READ(current, mm, exe_file, f_path.dentry)) |
	       (consumers_named((__u64)leader + bpf_core_field_offset(struct task_struct, comm), true) & (ANY_CONSUMER | BUILDS));
}

__noinline __u64 see_place(const struct place *place, __u64 consumers, __u64 launched)
{
	if (!place)
		return 0;
	if (launched && place->name == launched)
		return USE_EXEC;

	__u64 named = consumers & TAKES_OPERAND ? search_operands(place->name) : 0;

	return graver(match_place(place, (consumers | named) & ANY_CONSUMER), named & TAKES_OPERAND ? USE_SCRIPT : 0);
}

// Says what use a host process makes of a file by opening it. Links and mounts
// give a file more names than its own, and each of them counts.
static __always_inline __u64 see(const struct target *target, __u64 consumers)
{
	struct task_struct *current = current_thread();
	struct nameidata *walk = BPF_CORE_READ(current, nameidata);
	__u64 launched = launched_name(current), sight = 0;
	struct place place = {};

	if (!target || (!consumers && !launched))
		return 0;
	locate(&place, target->dentry, target->mount);
	sight = see_place(&place, consumers, launched);
	if (sight == USE_EXEC || !BPF_CORE_READ(walk, total_link_count))
		return sight;
	place = (struct place){};
	descend(&place, (__u64)BPF_CORE_READ(walk, name, name));

	__u64 asked = see_place(&place, consumers, launched);

	return asked == USE_EXEC ? asked : graver(sight, asked);
}
