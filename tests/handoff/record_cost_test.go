//go:build guest

package handoff

import (
	"fmt"
	"testing"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	h "github.com/seamwall/seamwall/tests/harness"
)

// As make would, this has a shell make a folder, compile, assemble and rename, for each of 2,000 files of two functions.
const manyExecs = `echo '#include "h1.h"
	int g(int *v) { return f1(v, 9) + f1(v, v[0]); }' >small.c
	echo "set $FILES" >build.sh
	echo 'run="./ld-linux-x86-64.so.2 --library-path lib"; i=0; while [ $((i += 1)) -le $1 ]; do ./busybox sh -ec "./busybox mkdir -p unpacked/$((i / 100))
		$run ./cc1 -quiet -nostdinc -O2 small.c -o unpacked/a.s; $run ./as unpacked/a.s -o unpacked/a.o; ./busybox mv unpacked/a.o unpacked/$((i / 100))/$i.o; :"; done' >>build.sh`

// BenchmarkRecord sets a build of 10,000 execs, with their arguments recorded and all else guarded, against one with no Seamwall.
func BenchmarkRecord(b *testing.B) {
	const execs, execsPerFile, slices = 10_000, 5, 50 // the guest's clock can jump, so the median slice counts
	dir := mount(b, "ext4")
	root(b, dir, fmt.Sprint(copyTools, "\nFILES=", execs/execsPerFile/slices, "\n", manyExecs))
	const clean = "rm -rf unpacked; mkdir -m 777 unpacked; sync; sleep 3"
	root(b, dir, clean)
	run := h.Shared.Run(b, dir, "--policy", h.PolicyFile(b, "{record: {arguments: true}}"), "probe", "cost", "build", fmt.Sprint(slices))
	recorded, logged := cost(b, run.Cmd), 0
	for _, e := range run.Events(b) {
		if e.Reason == event.ReasonRan && e.Command != nil {
			logged++
		}
	}
	h.Must(b, h.Unless(logged >= execs, fmt.Sprint("only ", logged, " are logged")))
	h.Shared.Call(b, "reset").Want(b, 0)
	time.Sleep(10 * time.Second) // for the kernel to let go of the programs and their maps
	root(b, dir, clean)
	plain := cost(b, hostCommand(dir, h.Public+"/probe", "cost", "build", fmt.Sprint(slices)))
	fmt.Printf("BenchmarkRecord 1 %.0f instructions %.3f seamwall-time %.0f added-per-exec\n", plain*slices, recorded/plain, (recorded-plain)*slices/execs)
}
