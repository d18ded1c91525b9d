package runtimes

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

// lendGo returns a folder with a runc that gives builds the machine's Go, modules and compiled packages, and changes none.
func lendGo(t *testing.T) string {
	places := strings.Split(os.Getenv("SEAMWALL_TEST_GO"), ":") // of the user who called make
	if len(places) < 3 {
		places = strings.Split(h.Finish(t, exec.Command("go", "env", "GOROOT", "GOMODCACHE", "GOCACHE")).Want(t, 0).Stdout, "\n")
	}
	dir := h.Folder(t)
	sh(t, dir, "mkdir /run/upper /run/work").Want(t, 0)
	h.Must(t, os.WriteFile(dir+"/runc", fmt.Appendf(nil, `#!/bin/sh
for arg; do case $arg in */buildkit/executor/*) [ -f $arg/config.json ] && config=$arg/config.json ;; esac; done
[ -z "$config" ] || { jq '.mounts += [{destination: "/goroot", source: %q, options: ["rbind", "ro"]}, {destination: "/modules", source: %q, options: ["rbind", "ro"]},
	{destination: "/compiled", type: "overlay", source: "overlay", options: ["lowerdir=%s", "upperdir=/run/upper", "workdir=/run/work"]}]' $config >$config.new && mv $config.new $config; }
exec /usr/sbin/runc "$@"
`, places[0], places[1], places[2]), 0o755))
	return dir
}

// No image can be pulled, so one of BusyBox and the machine's Go stands in for golang.
func TestImage(t *testing.T) {
	onHost(t)
	docker, base, out := newDocker(t, lendGo(t)), rootFS(t), h.Folder(t)
	sh(t, base, "mkdir tmp; for name in cat dirname find mkdir sort; do ln -s busybox bin/$name; done; tar c . | "+string(docker)+
		" import -c 'ENV PATH=/goroot/bin:/bin GOMODCACHE=/modules GOCACHE=/compiled GOPROXY=off GOTOOLCHAIN=local' - golang:1.26").Want(t, 0)
	source, err := os.Getwd()
	h.Must(t, err)
	build := func(args string) {
		t.Helper()
		sh(t, source+"/../..", fmt.Sprintf("DOCKER_HOST=%s %s/usr/libexec/docker/cli-plugins/docker-buildx build --network none --build-arg VERSION=1.2.3 %s .",
			strings.Fields(string(docker))[2], buildxTree, args)).Want(t, 0)
	}
	build("--platform linux/amd64 -t seamwall")
	docker.call(t, "run --rm --network none seamwall version").Want(t, 0, "1.2.3")
	docker.call(t, "run --rm --network none -e SEAMWALL_ON_NODE=1 seamwall tasks").Want(t, 3, "hostPID")

	build("--platform linux/arm64 --output " + out)
	program, err := elf.Open(out + "/usr/bin/seamwall")
	h.Must(t, err)
	defer program.Close()
	if files := sh(t, out, "find . -type f; grep -q k8s.io/client-go usr/share/doc/seamwall/copyright").Want(t, 0).Stdout; program.Machine != elf.EM_AARCH64 || strings.Count(files, "\n") != 2 {
		t.Errorf("the image is for %s, and has:\n%s", program.Machine, files)
	}
}
