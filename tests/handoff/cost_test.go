//go:build guest

package handoff

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/vmtests/debian"
)

// writeArchive makes a tar file shaped like a tree of packages.
func writeArchive(b *testing.B, path string, files int) {
	var archive bytes.Buffer
	w, content := tar.NewWriter(&archive), make([]byte, 2048)
	for i := range files {
		name := fmt.Sprintf("node_modules/package-%d/lib/module-%d.js", i/50, i)
		h.Must(b, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		_, err := w.Write(content)
		h.Must(b, err)
	}
	h.Must(b, w.Close(), os.WriteFile(path, archive.Bytes(), 0o644))
}

// BenchmarkJudging is from when a task begins to replace a config until the host may read it.
func BenchmarkJudging(b *testing.B) {
	standIns(b)
	dir := h.Folder(b)
	writer, reader := h.Shared.Run(b, dir, "probe", "cost", "replace", "51"), hostCommand(dir, h.Public+"/git-stand-in", "cost", "await", "51")
	requested, request, err1 := os.Pipe()
	done, err2 := writer.StdoutPipe()
	writer.Stdin, reader.Stdin, reader.ExtraFiles = requested, done, []*os.File{request}
	h.Must(b, err1, err2, writer.Start())
	b.Logf("%s instructions", strings.TrimSpace(h.Finish(b, reader).Want(b, 0).Stdout))
	h.Must(b, writer.Wait(), requested.Close(), request.Close())
}

// While the guest waits for the host's files its clock jumps, so nothing measured uses them.
const copyTools = `touch file; cp /bin/busybox $(gcc -print-prog-name=cc1) .; cp -L /usr/bin/as /lib64/ld-linux-x86-64.so.2 .; mkdir -m 777 root lib
	cp -L --parents /bin/true $(ldd /bin/true | grep -o '/[^ ]*') root; cp -L $( (ldd cc1; ldd as) | grep -o '/[^ ]*' | sort -u) lib
	for i in $(seq 40); do echo "static inline int f$i(int *v, int n) { int s = $i; for (int i = 0; i < n; i++) s += v[i] * i; return s; }" >h$i.h; done
	for i in $(seq 10); do (for j in $(seq 40); do echo "#include \"h$j.h\""; done; echo "int g(int *v) { return f$i(v, 9) + f40(v, v[0]); }") >c$i.c; done
	echo 'set -e; run="./ld-linux-x86-64.so.2 --library-path lib"
		for c in c*.c; do $run ./cc1 -quiet -nostdinc -O2 $c -o unpacked/$c.s; $run ./as unpacked/$c.s -o unpacked/$c.o; done' >build.sh`

// makeRepository gives root/repo the branches a and b, in which each of 10,000 files differs. One in fifty is a script.
func makeRepository(b *testing.B, dir string) {
	var stream bytes.Buffer
	for _, branch := range []string{"a", "b"} {
		fmt.Fprintf(&stream, "commit refs/heads/%s\ncommitter a <a@b.test> 0 +0000\ndata 0\n", branch)
		for i := range 10000 {
			content, mode := strings.Repeat(fmt.Sprintln("#", branch, i), 100), map[bool]string{false: "644", true: "755"}[i%50 == 0]
			fmt.Fprintf(&stream, "M %s inline %d/%d\ndata %d\n%s\n", mode, i/100, i, len(content), content)
		}
	}
	h.Must(b, os.WriteFile(dir+"/stream", stream.Bytes(), 0o644))
	root(b, dir, `cp -L --parents /usr/bin/git $(ldd /usr/bin/git | grep -o '/[^ ]*') root; mkdir root/etc root/dev; touch root/dev/null
		printf '[safe]\ndirectory = *\n' >root/etc/gitconfig; git init -q --template= root/repo; git -C root/repo fast-import --quiet <stream`)
}

// checkout is the host's, after a tenth of the files have been written: by a task, if there is a guard.
func checkout(b *testing.B, dir string, guarded bool) float64 {
	root(b, dir, "chroot root git -C repo checkout -qf a; chown -R 65534 root/repo")
	const write = `for f in [0-9]/*; do echo "# $$" >>$f; done`
	if guarded {
		h.Shared.Run(b, dir+"/root/repo", "sh", "-ec", write).Finish(b).Want(b, 0)
	} else {
		root(b, dir+"/root/repo", write)
	}
	root(b, dir, "sync; sleep 3")
	cmd := exec.Command(h.Public+"/probe", "cost", "checkout", "1")
	cmd.Dir = dir
	return cost(b, cmd)
}

func cost(b *testing.B, cmd *exec.Cmd) float64 {
	output, err := cmd.Output()
	instructions, bad := strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
	h.Must(b, err, bad)
	return instructions
}

// measure returns the least that each work took. A task unpacks and builds, and the rest is the host's.
func measure(b *testing.B, dirs map[string]string, guarded bool, rounds int) map[string]float64 {
	least := map[string]float64{}
	for range rounds {
		for system, dir := range dirs {
			note := func(work string, took float64) {
				least[work+"-"+system] = min(took, cmp.Or(least[work+"-"+system], took))
			}
			if system == "ext4" {
				note("checkout", checkout(b, dir, guarded))
			}
			for work, count := range map[string]string{"open": "21000", "stat": "21000", "exec": "51", "unpack": "1", "build": "1", "host-build": "1"} {
				cmd, writes := hostCommand(dir, h.Public+"/probe", "cost", strings.TrimPrefix(work, "host-"), count), count == "1"
				if work == "exec" {
					cmd.SysProcAttr = nil // it changes its root
				}
				if writes {
					root(b, dir, "rm -rf unpacked; mkdir -m 777 unpacked; sync; sleep 3")
				}
				if writes && guarded && work != "host-build" {
					cmd = h.Shared.Run(b, dir, "probe", "cost", work, count).Cmd
				}
				note(work, cost(b, cmd))
			}
		}
	}
	return least
}

// mark has a task make so many more files, and logs what that and the host's open then take.
func mark(b *testing.B, dir string, files int) {
	root(b, dir, fmt.Sprint("mkdir -m 777 marked", files))
	each := cost(b, h.Shared.Run(b, fmt.Sprint(dir, "/marked", files), "probe", "cost", "create", fmt.Sprint(files)).Cmd)
	h.Must(b, h.Unless(marked(b, fmt.Sprint(dir, "/marked", files, "/0/0")), "the files are not marked"))
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", h.Shared.PID()))
	h.Must(b, err)
	b.Logf("after %d more marks, at %.0f instructions a file: an open takes %.0f; %s", files, each, cost(b, hostCommand(dir, h.Public+"/probe", "cost", "open", "21000")),
		regexp.MustCompile(`RssAnon:.*`).Find(status))
}

// startFapolicyd gives it one rule beside allowing all, which is the least that it can be asked to do.
func startFapolicyd(b *testing.B, dir string) {
	tree, err := debian.Fapolicyd.Fetch(b.Context())
	h.Must(b, err)
	root(b, h.Folder(b), `modprobe -d /run/kernel overlay; mkdir -p etc/fapolicyd/trust.d; cp -r `+tree+`/usr/share/fapolicyd .; mkdir share; mv fapolicyd share
		printf 'permissive = 0\nq_size = 640\nuid = 0\ngid = 0\ndb_max_size = 50\nsubj_cache_size = 1549\nobj_cache_size = 8191\nwatch_fs = ext4,tmpfs\ntrust = file\nintegrity = none\nsyslog_format = rule,dec,:,path\n' >etc/fapolicyd/fapolicyd.conf
		printf 'deny perm=execute all : path=`+dir+`/planted\nallow perm=any all : all\n' >etc/fapolicyd/compiled.rules; touch etc/fapolicyd/fapolicyd.trust
		cp /bin/true `+dir+`/planted
		mount -t overlay -o lowerdir=$PWD/etc:/etc overlay /etc; mount -t overlay -o lowerdir=$PWD/share:/usr/share overlay /usr/share
		mount -t tmpfs tmpfs /var/lib; mkdir -p /var/lib/fapolicyd /run/fapolicyd`)
	cmd := exec.Command(tree+"/usr/sbin/fapolicyd", "--debug-deny")
	cmd.Env, cmd.Stderr = []string{"LD_LIBRARY_PATH=" + tree + "/usr/lib/x86_64-linux-gnu"}, os.Stderr
	h.Must(b, cmd.Start())
	b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	for tries := 0; exec.Command(dir+"/planted").Run() == nil; tries++ {
		h.Must(b, h.Unless(tries < 300, "fapolicyd refuses nothing"))
		time.Sleep(time.Second)
	}
}

// BenchmarkCost needs a clock that counts instructions. What the daemon does
// meanwhile is counted too, as the guest has one CPU.
func BenchmarkCost(b *testing.B) {
	dirs := map[string]string{"ext4": mount(b, "ext4"), "tmpfs": h.Folder(b)}
	for _, dir := range dirs {
		writeArchive(b, dir+"/files.tar", h.Size(2000, 20000, 20000))
		root(b, dir, copyTools)
	}
	makeRepository(b, dirs["ext4"])
	marks, rounds := h.Size(100000, 1000000, 1000000), h.Size(1, 2, 2)
	mark(b, dirs["ext4"], marks/10)
	mark(b, dirs["ext4"], marks-marks/10)
	guarded := measure(b, dirs, true, rounds)
	h.Shared.Call(b, "reset").Want(b, 0)
	time.Sleep(10 * time.Second) // for the kernel to let go of the programs and their maps
	plain, control := measure(b, dirs, false, rounds), measure(b, dirs, false, 1)
	startFapolicyd(b, dirs["ext4"])
	peer := measure(b, dirs, false, 1)
	for _, work := range slices.Sorted(maps.Keys(plain)) {
		fmt.Printf("BenchmarkCost/%s 1 %.0f instructions %.3f control-time %.3f seamwall-time %.3f fapolicyd-time\n",
			work, plain[work], control[work]/plain[work], guarded[work]/plain[work], peer[work]/plain[work])
	}
}
