//go:build guest

// Package reboot tests what outlasts a loss of power. Run it with vmtests -boots 2.
package reboot

import (
	"os"
	"os/exec"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

const prologue = `export PATH=$SEAMWALL_TEST_BIN:$PATH SEAMWALL_STATE_DIR=/run/disk/state
modprobe -d /run/kernel -a virtio_blk loop; mkdir /run/disk
plant='printf "#!/bin/sh\n: >ran\n" >$0; chmod +x $0'
`

// The second task is still running, and has written without a daemon, when the power goes.
const firstBoot = `mkfs.ext4 -q /dev/vda; mount /dev/vda /run/disk; cd /run/disk; stat -c %d . >device; mkdir work; cd work
sh -c "$plant" clean; git init -q --template= harmless; git -C harmless config core.pager more
seamwall run --task ended -- sh -ec "sh -c '$plant' script; sh -c '$plant' approved; ln -s clean link
	git -C harmless config user.name a; git init -q --template= harmful; git -C harmful config core.fsmonitor ': >../ran;:'"
seamwall approve approved
git init -q --template= branched; git -C branched -c user.name=a -c user.email=a@b.test commit -q --allow-empty -m a
seamwall run --task committer -- sh -ec "cd branched; git checkout -qb work; sh -c '$plant' new; echo '# only here' >>new; git add new
	git -c user.name=a -c user.email=a@b.test commit -qm a; git checkout -q -"
mkfifo /tmp/in /tmp/out; seamwall run --task cut -- sh -c "echo; read _; $plant; echo; sleep 600" unseen <>/tmp/in >/tmp/out 2>&1 &
exec 3</tmp/out; read _ <&3; kill -9 $(cat ../state/daemon.pid); echo >/tmp/in; read _ <&3; sync`

const secondBoot = `mount -o loop /dev/vda /run/disk; cd /run/disk/work; test $(stat -c %d .) != $(cat ../device)
./script; rm ran # the control: nothing is in the kernel yet
seamwall review >/dev/null || :
git -C branched merge -q work; test -x branched/new
for refused in branched/new ./script ./link ./unseen 'git -C harmful status'; do if $refused || test -e ran; then echo "$refused ran"; exit 1; fi; done
for allowed in ./clean ./approved; do $allowed; rm ran; done; git -C harmless status
seamwall why script unseen || seamwall events`

func TestMarksOutlastAReboot(t *testing.T) {
	switch os.Getenv("SEAMWALL_TEST_BOOT") {
	case "1":
		h.Finish(t, exec.Command("sh", "-ec", prologue+firstBoot+"; kill -STOP $!")).Want(t, 0)
	case "2":
		h.Finish(t, exec.Command("sh", "-ec", prologue+secondBoot)).
			Want(t, 0, "script: written by task ended", "unseen: written by task cut", "the task was running at a reboot")
	default:
		t.Fatal("this needs two boots")
	}
}
