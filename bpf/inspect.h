// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How the daemon reads and clears the mark of a file that it has open. It puts
// a request under a random token and passes the token to fcntl(), so the file
// is identified by the very code that marks it.
#pragma once

// No real command has this number, so the call itself fails with EINVAL.
volatile const __u32 inspect_command;

struct inspection {
	__u32 clear; // in: if not 0, the count of writes that is approved
	__s32 writers;
	struct mark mark;
	__u8 done;
};

MAP(inspections, HASH, __u64, struct inspection, 64, 0);

SEC("lsm/file_fcntl")
int BPF_PROG(sw_inspect, struct file *file, unsigned int command, unsigned long token)
{
	if (command != inspect_command)
		return 0;

	__u64 key = token;
	struct inspection *request = bpf_map_lookup_elem(&inspections, &key);
	struct inode *inode = real_inode(file);
	struct file_id id;

	if (!request)
		return 0;

	struct mark *mark = identify(inode, &id) ? find_mark(&id) : NULL;

	if (mark && request->clear && mark->writes == request->clear) {
		mark->cleared = request->clear;
		mark->approved = 1;
	}
	if (mark)
		request->mark = *mark;
	// A writer is counted before it marks. Read in this order, no writers means
	// that every write in the count above is over.
	__sync_fetch_and_add(&request->writers, 0);
	request->writers = BPF_CORE_READ(inode, i_writecount.counter);
	request->done = 1;
	return 0;
}
