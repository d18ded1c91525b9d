package client

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/fault"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Status describes a daemon.
type Status struct {
	Version  string    `json:"version"`
	PID      int       `json:"pid"`
	Features []Feature `json:"features"`
	// PolicyFaults counts the bad versions of files seen in --policy-dir.
	PolicyFaults uint64 `json:"policyFaults"`
	// HandoffMisses counts the calls for which the kernel skipped a handoff program.
	HandoffMisses uint64 `json:"handoffMisses"`
	// Paused is the pause that holds for the whole node.
	Paused Paused `json:"paused,omitzero"`
	// Checks are those of /readyz.
	Checks []Check `json:"checks,omitempty"`
}

// A Check is of one part of a running daemon.
type Check struct {
	Name  string `json:"name"`
	Fault string `json:"fault,omitempty"` // empty if it passes
	Vital bool   `json:"vital"`           // a fault makes the daemon unready
}

// Signed names the log's latest checkpoint.
type Signed struct {
	Seq uint64 `json:"seq"`
}

// The features that a daemon tests as it starts.
const (
	FeatureEgress  = "egress"  // rules for addresses and ports
	FeatureNames   = "names"   // DNS, and the TLS and HTTP name checks
	FeatureHandoff = "handoff" // marks, and the uses of marked files
	FeatureSockets = "sockets" // the guard on the host's Unix sockets
)

// A Feature works only if a self-test has shown so on the running kernel.
type Feature struct {
	Name   string `json:"name"`
	Works  bool   `json:"works"`
	Detail string `json:"detail"` // what was shown, or what to change
	// Fallback is what a feature that does not work offers instead: BestEffort or policy.Scan.
	Fallback policy.Mode `json:"fallback,omitempty"`
}

// TaskSpec asks for a task. It gives either a Policy or a PolicyName.
type TaskSpec struct {
	ID         string            `json:"id,omitempty"` // made up if empty
	Labels     map[string]string `json:"labels,omitempty"`
	Policy     *policy.Policy    `json:"policy,omitempty"`
	PolicyName string            `json:"policyName,omitempty"` // in --policy-dir; the task follows its changes
	// UID is the user whose task it is. Only root may name another than itself.
	UID uint32 `json:"uid,omitempty"`
	// Home is that user's home folder, whose configs get baselines too.
	Home string `json:"home,omitempty"`
	// Writable lists the host's folders that it can write, as absolute paths free
	// of symbolic links. Baselines are taken there. One user's tasks with the same
	// first folder have one owner.
	Writable []string `json:"writable,omitempty"`
	// Confined says that it can write nothing else that the host would run.
	Confined bool `json:"confined,omitempty"`
	// Secrets are lent to the policy's credentials that name none, by their names. Nothing returns or stores them.
	Secrets map[string]string `json:"secrets,omitempty"`
	// Roots are certificates in PEM that its programs trust beside the system's. The gateway then does too, but not for root's secrets.
	Roots string `json:"roots,omitempty"`
	// Seed is what its tokens are made from, for a caller that needs them before the task starts. By default the daemon picks one.
	Seed string `json:"seed,omitempty"`
	// Project names the one for which `allow --save` keeps rules. Command, by its name alone, and Folder go on its first event.
	Project string `json:"project,omitempty"`
	Command string `json:"command,omitempty"`
	Folder  string `json:"folder,omitempty"`
	// Withheld has a print of each secret in its variables, which is then kept out of the arguments in its events.
	Withheld []uint64 `json:"withheld,omitempty"`
	// Local says that only the node itself may call it, unless its policy lists the callers.
	Local bool `json:"local,omitempty"`
	// Publish lists the TCP ports at which anyone may call it all the same.
	Publish []uint16 `json:"publish,omitempty"`
}

// MaxWithheld bounds TaskSpec.Withheld.
const MaxWithheld = 64

// A Loan is new secrets for some of a running task's credentials, by their names.
type Loan struct {
	Secrets map[string]string `json:"secrets"`
}

// A Task is one sandboxed workload.
type Task struct {
	event.Task
	// Cgroup is the path, within the cgroup v2 hierarchy, in which to start it.
	// For an attached task it is the first of Cgroups, or empty.
	Cgroup string `json:"cgroup"`
	// Project and Command are those of its TaskSpec.
	Project string `json:"project,omitempty"`
	Command string `json:"command,omitempty"`
	// Cgroups and Interfaces are what an attached task is made of.
	Cgroups    []string     `json:"cgroups,omitempty"`
	Interfaces []Interface  `json:"interfaces,omitempty"`
	Resolvers  []netip.Addr `json:"resolvers,omitempty"`
	State      State        `json:"state,omitempty"`
	Started    time.Time    `json:"started"`
	Expires    time.Time    `json:"expires,omitzero"`
	// These are the modes in force. Where the kernel offers less, Handoff is
	// BestEffort or policy.Scan, and Sockets is BestEffort or Unavailable.
	Egress   policy.Mode `json:"egress"`
	Handoff  policy.Mode `json:"handoff"`
	Sockets  policy.Mode `json:"sockets"`
	Paused   Paused      `json:"paused,omitzero"`
	Grants   []Grant     `json:"grants,omitempty"` // each with the time that it has left
	Warnings []string    `json:"warnings,omitempty"`
	// Baselines names those that hold for it.
	Baselines []string `json:"baselines,omitempty"`
	Budget    *Budget  `json:"budget,omitempty"`
	// Marked counts the files that it wrote last, and that still exist. Once it
	// has ended, those on a file system that only it had mounted are left out.
	Marked uint64 `json:"marked"`
	// Seq is that of the event of its start or, once it has ended, of its end.
	Seq uint64 `json:"seq"`
	// Variables are its credentials' base URLs and tokens. Only the call that starts or attaches it returns them.
	Variables map[string]string `json:"variables,omitempty"`
	// CA is the certificate, in PEM, under which the gateway answers it. That is returned as Variables are.
	CA string `json:"ca,omitempty"`
}

// A Budget is how many bytes a task may send in all, and how many it has.
type Budget struct {
	Limit uint64 `json:"limit"`
	Sent  uint64 `json:"sent"`
}

// What stands in for a mode that the kernel cannot provide.
const (
	Unavailable policy.Mode = "unavailable"
	BestEffort  policy.Mode = "best-effort" // it enforces, but may skip a call
)

// Paused says until when each guard only audits.
type Paused struct {
	Egress  time.Time `json:"egress,omitzero"`
	Handoff time.Time `json:"handoff,omitzero"` // and the guard on sockets
}

// A Pause asks that guards only audit for a while.
type Pause struct {
	Task   string          `json:"task,omitempty"` // empty for the whole node
	Only   string          `json:"only,omitempty"` // FeatureEgress or FeatureHandoff
	For    policy.Duration `json:"for,omitzero"`
	Reason string          `json:"reason,omitempty"`
}

// A Grant allows a live task one more destination, or one of the host's sockets.
type Grant struct {
	To  string          `json:"to"`
	For policy.Duration `json:"for,omitzero"` // 0 for the rest of the task
}

// An Error is the daemon's refusal of a request.
type Error struct {
	Status  int    `json:"-"` // of HTTP
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Unwrap gives Seamwall's own commands the kind of refusal that the status stands for.
func (e *Error) Unwrap() error {
	return map[int]error{
		http.StatusBadRequest: fault.Invalid, http.StatusForbidden: fault.Forbidden, http.StatusNotFound: fault.NotFound,
		http.StatusConflict: fault.Conflict, http.StatusGatewayTimeout: fault.Timeout,
	}[e.Status]
}
