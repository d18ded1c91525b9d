package client

import (
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Status describes a daemon.
type Status struct {
	Version  string    `json:"version"`
	PID      int       `json:"pid"`
	Features []Feature `json:"features"`
	// PolicyFaults counts the bad versions of files seen in --policy-dir.
	PolicyFaults uint64 `json:"policyFaults"`
}

// The features that a daemon tests as it starts.
const (
	FeatureEgress  = "egress"  // rules for addresses and ports
	FeatureNames   = "names"   // DNS, and the TLS and HTTP name checks
	FeatureHandoff = "handoff" // marks, and the exec and library uses
)

// A Feature works only if a self-test has shown so on the running kernel.
type Feature struct {
	Name   string `json:"name"`
	Works  bool   `json:"works"`
	Detail string `json:"detail"` // what was shown, or what to change
}

// TaskSpec asks for a task. It gives either a Policy or a PolicyName.
type TaskSpec struct {
	ID         string            `json:"id,omitempty"` // made up if empty
	Labels     map[string]string `json:"labels,omitempty"`
	Policy     *policy.Policy    `json:"policy,omitempty"`
	PolicyName string            `json:"policyName,omitempty"` // in --policy-dir; the task follows its changes
}

// A Task is one sandboxed workload.
type Task struct {
	event.Task
	// Cgroup is the path, within the cgroup v2 hierarchy, in which to start it.
	Cgroup  string    `json:"cgroup"`
	Started time.Time `json:"started"`
	Expires time.Time `json:"expires,omitzero"`
	// Egress and Handoff are the modes in force. Handoff is also Unavailable
	// where the kernel cannot guard files.
	Egress   policy.Mode `json:"egress"`
	Handoff  policy.Mode `json:"handoff"`
	Warnings []string    `json:"warnings,omitempty"`
	// Marked counts the files that it wrote last, and that still exist.
	Marked uint64 `json:"marked"`
	// Seq is that of the event of its start or, once it has ended, of its end.
	Seq uint64 `json:"seq"`
}

// Unavailable stands in for a mode that the kernel cannot provide.
const Unavailable policy.Mode = "unavailable"

// A File says whether the host may run a file, and if not, why.
type File struct {
	Path     string `json:"path"`
	Marked   bool   `json:"marked"`
	Approved bool   `json:"approved"` // its mark was cleared, and no task has written it since
	// Digest is the SHA-256 of the content, if a task has written the file.
	Digest  string                     `json:"digest,omitempty"`
	Task    *event.Task                `json:"task,omitempty"` // the last that wrote it
	Written time.Time                  `json:"written,omitzero"`
	Uses    map[policy.Use]policy.Mode `json:"uses,omitempty"` // what the mark does to each use
}

// An Error is the daemon's refusal of a request.
type Error struct {
	Status  int    `json:"-"` // of HTTP
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }
