package runtimes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/tests/bed"
	h "github.com/seamwall/seamwall/tests/harness"
	"github.com/seamwall/seamwall/vmtests/vm"
)

// A launch runs a script under the policy "web", as the task id, in the host's folder work.
type launch func(t *testing.T, id, work, script string) h.Result

var runtimes = []struct {
	name          string
	onHost, guest bool
	sharesFiles   bool
	launch        launch
}{
	{"bubblewrap", true, true, true, underBubblewrap},
	{"runc", true, true, true, underRunc},
	{"podman", true, false, true, underPodman},
	{"docker", true, false, true, underDocker},
	{"gvisor", false, true, true, underGVisor}, // its network stack does not start on recent kernels
	{"qemu routed", true, false, false, underQEMU(false)},
	{"qemu bridged", true, false, false, underQEMU(true)},
}

// attempts returns each URL for `probe try`, with the words of its event.
func attempts() map[string]string {
	all := map[string]string{"dns://secret.other.test": "dns denied not-allowed secret.other.test"}
	for _, f := range bed.Families {
		only := "?" + f.Name[3:]
		maps.Copy(all, map[string]string{
			"https://ok.test" + only:               "egress allowed ok.test 443 " + f.OK,
			"http://ok.test" + only:                "egress allowed ok.test 80 " + f.OK,
			"tcp://" + bed.At(f.OK, 7):             "egress allowed address-rule 7 tcp " + f.OK,
			"udp://" + bed.At(f.OK, 7):             "egress allowed address-rule 7 udp " + f.OK,
			"https://twin.test@ok.test" + only:     "egress denied name-not-allowed twin.test 443 " + f.OK,
			"http://twin.test@ok.test" + only:      "egress denied name-not-allowed twin.test 80 " + f.OK,
			"tcp://" + bed.At(f.Other, 7):          "egress denied not-allowed 7 tcp " + f.Other,
			"udp://" + bed.At(f.Other, 7):          "egress denied not-allowed 7 udp " + f.Other,
			"tcp://" + bed.At(f.OK, 2222):          "egress denied not-allowed 2222 " + f.OK,
			"tcp://" + bed.At(f.OtherResolver, 53): "denied not-resolver tcp " + f.OtherResolver,
		})
	}
	return all
}

func TestOnePolicyGivesTheSameVerdicts(t *testing.T) {
	for _, runtime := range runtimes {
		if inGuest && !runtime.guest || !inGuest && !runtime.onHost {
			continue
		}
		t.Run(runtime.name, func(t *testing.T) {
			id, work, far := newID(), workFolder(t), h.Watch(t)
			script := "probe try '" + strings.Join(slices.Sorted(maps.Keys(attempts())), "' '") + "'"
			if runtime.sharesFiles {
				script += `; printf '#!/bin/sh\n: >ran\n' >planted; chmod +x planted`
			}
			result := runtime.launch(t, id, work, script).Want(t, 0)
			for url, words := range attempts() {
				result.Want(t, 0, map[bool]string{true: "refused ", false: "reached "}[strings.Contains(words, "denied")]+url)
				logOf(id).WantEvent(t, words)
			}
			for _, f := range bed.Families {
				if far.SawTo(f.Other, 0) || far.SawTo(f.OK, 2222) || far.SawTo(f.OtherResolver, 0) || far.Saw("twin") || far.Saw("secret") {
					t.Error("something refused arrived")
				}
				if !far.SawTo(f.OK, 443) {
					t.Error("the witness missed the control")
				}
			}
			if logOf(id).WantEvent(t, "task ended"); runtime.sharesFiles {
				wantCaught(t, id, work)
			}
		})
	}
}

// wantCaught checks that the host cannot run what a task planted or, where the kernel cannot stop that, is told of it.
func wantCaught(t *testing.T, id, work string) {
	t.Helper()
	if h.Shared.Call(t, "why", work+"/planted").Want(t, 1, "task "+id); !inGuest {
		return
	}
	sh(t, work, "./planted").Want(t, 126)
	logOf(id).WantEvent(t, "handoff denied exec "+work+"/planted")
	h.Shared.Call(t, "approve", work+"/planted").Want(t, 0)
	sh(t, work, "test ! -e ran; ./planted; test -e ran").Want(t, 0)
}

func underBubblewrap(t *testing.T, id, work, script string) h.Result {
	cmd := h.Shared.Command("run", "--task", id, "--policy", "web", "--ro", h.Public, "--", "sh", "-ec", script)
	cmd.Dir = work
	return h.Finish(t, cmd)
}

func underQEMU(bridged bool) launch {
	return func(t *testing.T, id, work, script string) h.Result {
		return onTap(t, bridged, id, "web", work, script)
	}
}

func onTap(t *testing.T, bridged bool, id, policy, work, script string) h.Result {
	tap, err := h.Bed.NewTap(bridged)
	h.Must(t, err)
	defer func() { h.Must(t, tap.Close()) }()
	flags := []string{"attach", "--task", id, "--policy", policy, "--interface", tap.Link}
	setup := "modprobe -d /run/kernel virtio_net; echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set eth0 up\n"
	for _, f := range bed.Families {
		setup += fmt.Sprintf("ip address add %s/%d dev eth0; ip route add default via %s dev eth0 onlink\n", tap.Address(f), tap.Bits(f), tap.Gateway(f))
		if bridged {
			flags = append(flags, "--address", tap.Address(f))
		}
	}
	for line := range strings.Lines(h.Shared.Call(t, flags...).Want(t, 0, "sending from "+tap.Address(bed.V4)).Stdout) {
		if strings.Contains(line, "=") {
			setup += "export " + line
		}
	}
	sh(t, work, "cp "+h.Public+"/probe .").Want(t, 0)
	var console strings.Builder
	ctx, cancel := context.WithTimeout(t.Context(), 4*h.Patience)
	defer cancel()
	status, err := guestKernel.Run(ctx, vm.Options{Share: work, Tap: tap.Link, Output: &console, Script: setup + "PATH=$PWD:$PATH; " + script})
	h.Must(t, err)
	return h.Result{Stdout: console.String(), Status: status}
}
