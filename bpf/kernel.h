// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The kernel's structures, cut down to the fields that we read. CO-RE finds
// their real offsets at load time.
#pragma once

#include "common.h"

#include <bpf/bpf_core_read.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sk_buff {
	__u8 ip_summed : 2;
	__u32 csum;
	__u16 mac_header;
};

typedef struct {
	__u32 val;
} kuid_t;

typedef struct {
	int counter;
} atomic_t;

struct super_block {
	__u32 s_dev;
	unsigned long s_magic;
	struct {
		__u8 b[16];
	} s_uuid;
};

struct inode {
	__u16 i_mode;
	kuid_t i_uid;
	unsigned int i_nlink;
	unsigned long i_ino;
	__u32 i_generation;
	long long i_size;
	atomic_t i_writecount;
	atomic_t i_readcount;
	struct super_block *i_sb;
};

struct qstr {
	__u32 hash;
	__u32 len;
	const unsigned char *name;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
	struct super_block *d_sb;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
	unsigned int f_flags;
	unsigned int f_mode;
	void *private_data;
};

// Only its existence matters: it came with Linux 6.5.
struct backing_file {
	struct file file;
};

struct filename {
	const char *name;
};

struct nameidata {
	struct path path;
	int total_link_count;
	struct filename *name;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct mm_struct {
	struct file *exe_file;
	unsigned long arg_start;
	unsigned long arg_end;
};

struct vm_area_struct {
	struct file *vm_file;
};

struct linux_binprm {
	struct file *file;
	const char *filename;
	char buf[256];
};

struct iattr {
	unsigned int ia_valid;
	__u16 ia_mode;
	struct file *ia_file;
};

struct cred {
	kuid_t fsuid;
};

struct css_set;

struct list_head {
	struct list_head *next;
};

struct tty_struct {
	char name[64];
	void *driver_data; // for a pseudo-terminal, its dentry
};

struct signal_struct {
	struct tty_struct *tty;
};

struct task_struct {
	int pid;
	int tgid;
	unsigned int flags;
	__u64 self_exec_id;
	__u64 start_time;
	char comm[16];
	struct task_struct *group_leader;
	struct task_struct *real_parent;
	struct mm_struct *mm;
	const struct cred *cred;
	struct nameidata *nameidata;
	struct files_struct *files;
	struct css_set *cgroups;
	struct signal_struct *signal;
	struct list_head children;
	struct list_head sibling;
};

struct kernfs_node {
	__u64 id;
};

struct cgroup {
	int level;
	struct kernfs_node *kn;
	struct cgroup *ancestors[];
};

struct net {
	__u64 net_cookie;
};

struct sock_common {
	struct {
		struct net *net;
	} skc_net;
};

struct sock {
	struct sock_common __sk_common;
	struct {
		struct cgroup *cgroup;
	} sk_cgrp_data;
};

struct socket {
	struct sock *sk;
};

struct unix_address {
	int len;
	char name[]; // a sockaddr_un
};

struct unix_sock {
	struct unix_address *addr;
	struct path path;
};

struct btrfs_key {
	__u64 objectid;
};

struct btrfs_root {
	struct btrfs_key root_key;
};

struct btrfs_inode {
	struct btrfs_root *root;
	struct inode vfs_inode;
};

#pragma clang attribute pop

// Turns a pointer that the verifier tracks into a number.
static __always_inline __u64 address_of(const void *pointer)
{
	__u64 address = 0;

	bpf_probe_read_kernel(&address, sizeof(address), &pointer);
	return address;
}

static __always_inline void *pointer_at(const void *address)
{
	void *pointer = NULL;

	bpf_probe_read_kernel(&pointer, sizeof(pointer), address);
	return pointer;
}
