package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/seamwall/seamwall/pkg/client"
	handoff "github.com/seamwall/seamwall/pkg/internal/handoff/objects"
)

// A Result says what an undo did.
type Result struct {
	Restored int    `json:"restored"` // files, but for folders
	Removed  int    `json:"removed"`
	Left     []Left `json:"left"`
}

// Undo puts back what a task changed. Redo takes that back.
func (u User) Undo(ctx context.Context, q Query, isRedo bool) (result *Result, err error) {
	err = u.with(q.Run.store(), 0, func(s *Store) (err error) {
		r := q.Run
		if r.load(); r.Running {
			return fmt.Errorf("task %s is still running (end it first)", r.Task)
		}
		to, from, err := s.ended(ctx, q)
		switch {
		case err != nil:
			return err
		case isRedo && !r.Undone:
			return fmt.Errorf("task %s has not been undone", r.Task)
		case isRedo:
			from, to = to, from
		}
		if err := q.check(from, to); err != nil {
			return err
		}
		w := &walk{Store: s}
		defer func() { err = errors.Join(err, w.close()) }()
		now, err := w.list(ctx, r.Roots, from, to)
		if err == nil {
			err = w.compare(ctx)
		}
		if err == nil && !r.Undone {
			r.Undone = true
			err = r.save()
		}
		if err != nil {
			return err
		}
		m := &merge{Query: q, repositories: map[string]use{}}
		m.findRepositories(s, "", from, to, now)
		want := m.at("", from, to, now)
		a := &apply{walk: w, task: r.Task, Result: Result{Left: append([]Left{}, m.left...)}, links: map[fileID]string{}}
		if err := a.run(ctx, now, want); err != nil {
			return err
		}
		result = &a.Result
		if err := s.restoreMarks(ctx, client.Restoration{Task: r.Task, Folder: r.Roots[0]}, m.settled); err != nil || !isRedo || len(q.Paths) > 0 {
			return err
		}
		r.Undone = false
		return r.save()
	})
	return result, err
}

// check refuses a path at which the task changed nothing, since that is likely a slip.
func (q Query) check(from, to *node) error {
	unmet := slices.Clone(q.Paths)
	for path := range differences("", from, to) {
		if unmet = slices.DeleteFunc(unmet, func(named string) bool { return Query{Paths: []string{named}}.covers(path) }); len(unmet) == 0 {
			break
		}
	}
	if len(unmet) > 0 {
		return fmt.Errorf("task %s changed nothing at %s", q.Run.Task, unmet[0])
	}
	return nil
}

// restoreMarks gives files the marks that they had when they were kept.
func (s *Store) restoreMarks(ctx context.Context, r client.Restoration, files []placed) error {
	for batch := range slices.Chunk(files, client.MaxMarks) {
		r.Files = nil
		for _, f := range batch {
			d := f.Digest
			if !f.isFile() {
				d = sha256.Sum256([]byte(handoff.LinkPrefix + f.Target))
			}
			r.Files = append(r.Files, client.Restored{Path: []byte(f.path), Mark: f.Mark, Digest: fmt.Sprintf("sha256:%x", d)})
		}
		if err := s.Daemon.RestoreMarks(ctx, r); err != nil {
			return fmt.Errorf("restore the files' marks: %w", err)
		}
	}
	return nil
}
