//go:build guest

package handoff

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/tests/where"
)

func TestCronAndSystemd(t *testing.T) {
	where.OneGuest(t)
	for name, c := range map[string]struct{ task, host, file string }{
		// The folder is known by where the host has mounted it.
		"cron": {
			`echo "@reboot root : >$PWD/ran" >job`,
			"mount --bind . /etc/cron.d; mount -t tmpfs none /run; exec /usr/sbin/cron -f", "/etc/cron.d/job",
		},
		"systemd": {
			`mkdir -p systemd/user; printf '[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=touch %s/ran\n' $PWD >systemd/user/job.service`,
			`mount -t tmpfs none /run; mkdir -p /run/systemd/system /run/user; group=/sys/fs/cgroup/systemd-$$; mkdir $group; echo $$ >$group/cgroup.procs
			XDG_RUNTIME_DIR=/run/user SYSTEMD_UNIT_PATH=$PWD/systemd/user exec /lib/systemd/systemd --log-target=null --user --unit=job.service`, "job.service",
		},
	} {
		for mode, verdict := range map[string]string{"off": "", "audit": "audited", "enforce": "denied"} {
			t.Run(name+" "+mode, func(t *testing.T) {
				dir, spec := h.Folder(t), map[string]string{"off": "{handoff: {mode: off}}", "audit": "{mode: audit}", "enforce": "{}"}[mode]
				root(t, dir, "chown 0 .")
				run := h.Shared.Run(t, dir, "--policy", h.PolicyFile(t, spec), "sh", "-ec", c.task)
				run.Env = append(run.Env, "SUDO_UID=0")
				run.Finish(t).Want(t, 0)
				service := exec.Command("unshare", "-m", "sh", "-ec", c.host)
				service.Dir = dir
				h.Must(t, service.Start())
				defer func() { _, _ = service.Process.Kill(), service.Wait() }()
				if verdict != "" {
					run.WantMatch(t, "handoff startup "+verdict, func(e *event.Event) bool {
						return strings.HasSuffix(e.File.Path, c.file) && strings.HasSuffix(e.Process.Exe, "/"+name)
					})
				}
				if verdict != "denied" {
					h.Eventually(t, func() error { return h.Unless(ran(dir), "it has not run") })
				} else if time.Sleep(time.Second); ran(dir) {
					t.Error("it ran")
				}
			})
		}
	}
}

func TestDescriptorsThatATaskIsGiven(t *testing.T) {
	dir := h.Folder(t)
	host(t, dir, "touch inherited sent; chmod +x *").Want(t, 0)
	inherited, err1 := os.OpenFile(dir+"/inherited", os.O_WRONLY, 0)
	sent, err2 := os.OpenFile(dir+"/sent", os.O_WRONLY, 0)
	pair, err3 := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	h.Must(t, err1, err2, err3, unix.Sendmsg(pair[0], []byte{0}, unix.UnixRights(int(sent.Fd())), nil, 0))
	run, input := h.Shared.Run(t, "", "sh", "-c", python+`'
import _socket, os
for fd in 1, _socket.socket(fileno=os.dup(0)).recvmsg(1, 64)[1][0][2][0]: os.write(fd, b"#!/bin/sh\n: >ran\n")'`), os.NewFile(uintptr(pair[1]), "")
	run.Stdin, run.Stdout = input, inherited
	h.Must(t, run.Start(), run.Wait(), inherited.Close(), sent.Close(), input.Close(), unix.Close(pair[0]))
	for _, name := range []string{"inherited", "sent"} {
		wantRefused(t, dir, "./"+name)
		run.WantEvent(t, "handoff denied exec "+dir+"/"+name)
		h.Shared.Call(t, "approve", dir+"/"+name).Want(t, 0)
		wantRuns(t, dir, "./"+name)
	}
}

// bare makes a task as a runtime's hook would, and returns its cgroup.
func bare(t *testing.T) (h.Logged, string) {
	t.Helper()
	started, err := h.Shared.StartTask(t.Context(), client.TaskSpec{Policy: policy.New("runtime")})
	h.Must(t, err)
	log := h.Shared.Log()
	log.ID = started.ID
	return log, started.Cgroup
}

func end(t *testing.T, log h.Logged) {
	t.Helper()
	_, err := h.Shared.EndTask(t.Context(), log.ID)
	h.Must(t, err)
}

// bundle makes an OCI bundle whose /work is the folder work.
func bundle(t *testing.T, cgroup, script string) string {
	t.Helper()
	dir := h.Folder(t)
	config, err := json.Marshal(map[string]any{
		"ociVersion": "1.0.2", "root": map[string]any{"path": "rootfs"},
		"process": map[string]any{"cwd": "/work", "env": []string{"PATH=/bin"}, "args": []string{"sh", "-ec", script}, "user": map[string]int{"uid": 0}},
		"mounts": []map[string]any{
			{"destination": "/proc", "type": "proc", "source": "proc"}, {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
			{"destination": "/work", "type": "bind", "source": dir + "/work", "options": []string{"rbind", "rw"}},
		},
		"linux": map[string]any{"cgroupsPath": cgroup + "/container", "namespaces": []map[string]string{{"type": "pid"}, {"type": "mount"}}},
	})
	h.Must(t, err, os.WriteFile(dir+"/config.json", config, 0o644))
	root(t, dir, "mkdir -p rootfs/bin rootfs/work; mkdir -m 777 work; cp /bin/busybox rootfs/bin; for name in sh chmod sleep cp; do ln -s busybox rootfs/bin/$name; done")
	return dir
}

func TestRuntimeRunsWhatItsTaskWrote(t *testing.T) {
	log, cgroup := bare(t)
	dir := bundle(t, cgroup, `test -e entry || { printf '#!/bin/sh\n: >ran; sleep ${1:-600}\n' >entry; chmod +x entry; }`)
	const runc = "runc --root $PWD/state "
	root(t, dir, runc+"run first </dev/null\n"+`sed -i 's|"args":.*],"cwd"|"args":["/work/entry"],"cwd"|' config.json
		`+runc+"run -d second </dev/null >/dev/null 2>&1; "+runc+"exec second /work/entry 0; "+runc+"delete -f second; rm work/ran")
	end(t, log)
	log.WantSilence(t)
	wantRefused(t, dir+"/work", "./entry 0")
}

func TestWritesThroughGVisorsGofer(t *testing.T) {
	log, cgroup := bare(t)
	dir := bundle(t, cgroup, plant("script"))
	root(t, dir, "echo $$ >/sys/fs/cgroup"+cgroup+"/cgroup.procs; exec runsc --root state --network=none --ignore-cgroups run sandbox </dev/null")
	end(t, log)
	wantRefused(t, dir+"/work", "./script")
	log.WantEvent(t, "handoff denied exec "+dir+"/work/script")
	h.Shared.Call(t, "approve", dir+"/work/script").Want(t, 0)
	wantRuns(t, dir+"/work", "./script")
}
