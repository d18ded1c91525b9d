// Package fault says why a request is refused, in terms that the API turns
// into statuses and the commands into exit codes.
package fault

import (
	"errors"
	"fmt"
)

// A Kind is one reason to refuse. Test for it with errors.Is.
type Kind string

// The kinds.
const (
	Invalid   Kind = "invalid"   // it could never work as it is written
	Forbidden Kind = "forbidden" // not for this caller
	NotFound  Kind = "not found"
	Conflict  Kind = "conflict" // not while things are as they are
	Timeout   Kind = "timeout"  // something that it needs does not answer
)

func (k Kind) Error() string { return string(k) }

// KindOf returns the kind of an error, or "" if it is a failure rather than a refusal.
func KindOf(err error) Kind {
	kind, _ := errors.AsType[Kind](err)
	return kind
}

// Errorf returns an error of this kind, whose text is the message alone.
func (k Kind) Errorf(format string, args ...any) error {
	return &refusal{k, fmt.Sprintf(format, args...)}
}

// Of returns an error of this kind with the text of another, or nil for nil.
func (k Kind) Of(err error) error {
	if err == nil {
		return nil
	}
	return &refusal{k, err.Error()}
}

type refusal struct {
	kind    Kind
	message string
}

func (r *refusal) Error() string { return r.message }
func (r *refusal) Unwrap() error { return r.kind }
