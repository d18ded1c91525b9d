// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A link that a task made must not lead the host's write out of that task's workspace.
#pragma once

#include "links.h"
#include "reports.h"

// The folders that tasks have been given to write.
MAP(workspaces, LRU_HASH, struct file_id, __u8, 1 << 12, 0);

// Moves a target to its folder. It returns 1 at the dentry that the target has as its
// mount or, without one, at a workspace. At the top it does too, with the dentry 0.
__noinline int rise_to(struct target *target)
{
	if (!target)
		return 1;

	struct dentry *dentry = (void *)target->dentry, *parent = BPF_CORE_READ(dentry, d_parent);
	__u64 wanted = target->mount;

	target->dentry = parent == dentry ? 0 : (__u64)parent;
	if (parent == dentry || wanted)
		return parent == dentry || (__u64)parent == wanted;
	target->inode = beneath((__u64)BPF_CORE_READ(parent, d_inode));
	if (!identify_target(target))
		return 0;

	struct file_id id = target->id;

	return bpf_map_lookup_elem(&workspaces, &id) != NULL;
}

static long rise_to_step(__u32 index, struct target *target)
{
	return stop_if(rise_to(target));
}

// Whether a file lies outside a link's workspace or, if it has none, outside its folder.
__noinline int leads_out(__u64 link, __u64 file)
{
	struct dentry *dentry = (void *)link;
	struct target walk = { .dentry = link };

	bpf_loop(PATH_MAX, rise_to_step, &walk, 0);
	walk.mount = walk.dentry ?: (__u64)BPF_CORE_READ(dentry, d_parent);
	walk.dentry = file;
	bpf_loop(PATH_MAX, rise_to_step, &walk, 0);
	return walk.dentry != walk.mount;
}

// Judges a host process's open for writing.
__noinline int refuse_leading_out(const struct target *target)
{
	struct trail *trail = followed_link();

	if (!trail || !target || !(trail->mark.guarded_uses & USE_EXEC) || !leads_out(trail->link.dentry, target->dentry))
		return false;

	struct finding finding = { .task = trail->mark.task, .cause = CAUSE_LEADS_OUT };

	finding.refused = trail->mark.refused_uses & USE_EXEC && !is_paused(finding.task);
	return report(&trail->link, &finding);
}
