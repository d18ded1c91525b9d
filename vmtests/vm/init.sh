#!/bin/busybox sh
# The guest's first process: mounts the host's files, runs the command, reports
# its status on the second serial port and powers off.
/bin/busybox --install -s /bin
mkdir -p /proc /dev /host /kernel
mount -t proc proc /proc
mount -t devtmpfs dev /dev
exec </dev/null >/dev/console 2>&1
stty -F /dev/console -onlcr

for module in /modules/*; do insmod "$module"; done
share() { mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,ro,cache=loose "$1" "$2"; }
share root /host
if [ -n "$with_systemd" ]; then
	mkdir /lower /changes
	mount --move /host /lower
	mount -t tmpfs tmpfs /changes
	mkdir /changes/upper /changes/work
	mount -t overlay -o lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work overlay /host
fi
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t securityfs securityfs /host/sys/kernel/security
mount -t cgroup2 cgroup2 /host/sys/fs/cgroup
mount -t devtmpfs dev /host/dev
mkdir -p /host/dev/pts /host/dev/shm
mount -t devpts -o ptmxmode=666 devpts /host/dev/pts
ln -s /proc/self/fd /host/dev/fd
for dir in tmp run dev/shm; do mount -t tmpfs tmpfs /host/$dir; done
chmod 755 /host/run
mkdir /host/run/kernel /host/run/work
share kernel /host/run/kernel
share work /host/run/work

# The kernel loads modules on demand through this helper.
printf '#!/bin/sh\nexec chroot /host /sbin/modprobe -d /run/kernel "$@"\n' >/bin/load-module
chmod +x /bin/load-module
echo /bin/load-module >/proc/sys/kernel/modprobe
ip link set lo up

if [ -n "$with_systemd" ]; then
	printf '#!/bin/sh\nexec /sbin/modprobe -d /run/kernel "$@"\n' >/host/run/load-module
	chmod +x /host/run/load-module
	echo /run/load-module >/proc/sys/kernel/modprobe
	# Nothing of the host's own setup is to start.
	rm -rf /host/etc/systemd/system /host/etc/fstab /host/.dockerenv /host/usr/sbin/policy-rc.d
	mkdir /host/etc/systemd/system
	for generators in /host/lib/systemd/system-generators /host/etc/init.d; do [ ! -d $generators ] || mount -t tmpfs tmpfs $generators; done
	cat >/host/etc/systemd/system/command.service <<-EOF
		[Unit]
		DefaultDependencies=no
		Wants=systemd-journald.service
		After=systemd-journald.service
		[Service]
		StandardOutput=tty
		ExecStart=/bin/sh -c '/bin/sh /run/work/command; echo \$\$? >/dev/ttyS1; echo o >/proc/sysrq-trigger'
	EOF
	exec switch_root /host /lib/systemd/systemd --unit=command.service
fi

# A chrooted process may not make user namespaces, so the command gets a mount
# namespace whose root really is the host's tree.
unshare -m sh -c 'cd /host && mount --move . / && exec chroot . /bin/sh /run/work/command'
echo "$?" >/dev/ttyS1
poweroff -f
