// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How the daemon reads and changes the mark of a file that it has open. It puts
// a request under a random token and passes the token to fcntl(), so the file
// is identified by the very code that marks it.
#pragma once

#include "marks.h"
#include "suspects.h"

#define F_GETFL 3 // takes no argument, and works on an O_PATH descriptor
#define TOKEN_PREFIX 0x5ea1

enum action {
	ACTION_READ,
	ACTION_TRACK,
	ACTION_MARK,	// with the task and uses of the given mark
	ACTION_CLEAR,	// if the count of writes is still the given mark's
	ACTION_APPROVE, // the same, for a person
};
EXPORT_ENUM(action);

struct request {
	struct file_id id;
	struct mark mark;
	__s32 writers;
	__u8 uuid[16]; // of the file system
	__u8 action;
	__u8 done;
	__u8 markable;
};

MAP(requests, HASH, __u64, struct request, 1024, BPF_F_NO_PREALLOC);

__noinline int inspect(__u64 file, __u64 token)
{
	struct request *request = bpf_map_lookup_elem(&requests, &token);
	struct target target = {};

	if (!request)
		return 0;

	__u32 *daemon = vigil(VIGIL_DAEMON);

	if (daemon)
		*daemon = bpf_get_current_pid_tgid() >> 32;
	request->markable = target_file(&target, file);
	request->done = 1;
	if (!request->markable)
		return 0;

	struct inode *inode = (void *)target.inode;
	struct super_block *sb = BPF_CORE_READ(inode, i_sb);
	struct file_id id = target.id;

	if (request->action == ACTION_TRACK && !find_mark(&id))
		track(&id);
	if (request->action == ACTION_MARK)
		set_mark(&id, &request->mark);

	struct mark *mark = find_mark(&id);

	if (mark && request->action >= ACTION_CLEAR) {
		if (!exact_mark(&id))
			id.subvolume = 0;
		clear_mark(&id, mark, request->mark.writes, request->action == ACTION_APPROVE);
	}
	request->id = target.id;
	request->mark = mark ? *mark : (struct mark){};
	bpf_core_read(request->uuid, sizeof(request->uuid), &sb->s_uuid);
	// A writer is counted before it marks. Read in this order, no writers means
	// that every write in the count above is over.
	__sync_fetch_and_add(&request->writers, 0);
	request->writers = BPF_CORE_READ(inode, i_writecount.counter);
	return 0;
}

static __always_inline bool is_request(unsigned int command, __u64 token)
{
	return command == F_GETFL && token >> 48 == TOKEN_PREFIX;
}
