// Package where lets a test say where it runs. A test that says nothing runs
// on the host, and in every guest that its package is given to.
package where

import (
	"os"
	"testing"
)

// Variable names the place, if it is one of these.
const Variable = "SEAMWALL_TEST_PLACE"

// The places that leave some tests out. `make soak` runs every test in every guest.
const (
	Check      = "check"       // `make check`, without root
	FirstGuest = "first-guest" // the oldest kernel
	LaterGuest = "later-guest"
	WithoutLSM = "without-lsm" // a later guest, booted without the bpf LSM
)

// Consumers is the place of `make test-consumers`, which has real agents and tools.
const Consumers = "consumers"

// Named is for a test that needs what only one place has.
func Named(t testing.TB, place string) {
	t.Helper()
	if os.Getenv(Variable) != place {
		t.Skip("it runs in make test-" + place)
	}
}

// Root is for a test that needs root, in a package whose other tests do not.
func Root(t testing.TB) {
	t.Helper()
	if os.Getenv(Variable) == Check {
		t.Skip("it needs root, and runs in make test")
	} else if os.Geteuid() != 0 {
		t.Fatal("this test needs root (run make test)")
	}
}

// Host is for a test that is about the daemon rather than the kernel, and is slow under emulation.
func Host(t testing.TB) {
	t.Helper()
	if place := os.Getenv(Variable); place != "" && place != Check {
		t.Skip("it runs on the host, and in guests in make soak")
	}
}

// OneGuest is Host for a test that needs what the host may refuse, such as LSM programs.
func OneGuest(t testing.TB) {
	t.Helper()
	if place := os.Getenv(Variable); place == LaterGuest || place == WithoutLSM {
		t.Skip("it runs on the oldest kernel, and on all in make soak")
	}
}

// WithLSM is for a slow test that does not depend on how the programs are attached.
func WithLSM(t testing.TB) {
	t.Helper()
	if os.Getenv(Variable) == WithoutLSM {
		t.Skip("it runs where the bpf LSM is active, and everywhere in make soak")
	}
}
