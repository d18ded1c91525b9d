package egress

import (
	"sync"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Settings is all that a task's egress depends on. Prepare them before use.
type Settings struct {
	// Generation orders a task's settings, from 1. None replaces a later one.
	Generation uint64
	Task       kernel.Task // without its Ruleset
	Subject    *event.Task
	Evaluator  *policy.Evaluator
	Search     []string // the search domains of the task's resolver
	// CutOff, if the task may send nothing, is the reason that all its refusals give.
	CutOff event.Reason

	Gateway         gateway.Settings
	GatewayOverLink bool

	addresses *compilation
}

// A compilation is made once, for all copies of some settings.
type compilation struct{ result func() (*addressRules, error) }

// Prepare returns settings that can be loaded. A copy of those may be given another
// Generation, Task and Subject, and then takes their place in one write.
func (s Settings) Prepare() *Settings {
	s.addresses = &compilation{sync.OnceValues(func() (*addressRules, error) { return compileAddresses(s.Evaluator, s.ways()) })}
	return &s
}

// Check says whether the rules are within the limits of the kernel's tables.
func (s *Settings) Check() error {
	_, err := s.addresses.result()
	return err
}
