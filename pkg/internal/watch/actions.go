package watch

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

const aWhile = 10 * time.Minute

// An action is what a key does to one item. It holds all that it acts on, as that was shown.
type action struct {
	key, label string
	confirm    string // a question to put first, unless it is empty
	do         func(context.Context) (outcome string, err error)
}

func (o Options) actionsFor(i item) (all []action) {
	if i.grant != "" {
		all = append(all, o.allow(i, "a", "allow", 0), o.allow(i, "t", "for 10 min", aWhile))
		if i.task.Project != "" {
			all = append(all, o.allow(i, "s", "and save", 0))
		}
	}
	if i.group == questions {
		all = append(all, action{key: "d", label: "deny", do: func(ctx context.Context) (string, error) {
			_, err := o.Client.Deny(ctx, i.task.ID, i.grant)
			return fmt.Sprintf("task %s is refused %s", i.task.ID, text.Escape(i.grant)), err
		}})
	}
	if i.file != nil {
		all = append(all, o.approve(i.file))
		if i.file.Files == 0 {
			all = append(all, o.revert(i.file))
		}
	}
	if i.task != nil {
		all = append(all, o.quarantine(i.task))
	}
	return all
}

func (o Options) allow(i item, key, label string, length time.Duration) action {
	a := action{key: key, label: label, do: func(ctx context.Context) (string, error) {
		task, err := o.Client.Allow(ctx, i.task.ID, client.Grant{To: i.grant, For: policy.Duration(length)})
		outcome := fmt.Sprintf("task %s may reach %s", i.task.ID, text.Escape(i.grant))
		switch {
		case length > 0:
			outcome += " for " + policy.Duration(length).String()
		case key == "s" && err == nil:
			if _, err := o.Save(task, i.grant); err != nil {
				return "", fmt.Errorf("it is allowed, but not saved: %w", err)
			}
			outcome += ", and so may later runs in its project"
		}
		return outcome, err
	}}
	if _, notSocket := policy.ParseSocket(i.grant); notSocket == nil {
		a.confirm = "Let it use the host's socket " + text.Escape(i.grant) + "?"
	}
	return a
}

func (o Options) quarantine(t *client.Task) action {
	if t.State == client.Quarantined {
		return action{"x", "lift quarantine", "Let task " + t.ID + " run again?", func(ctx context.Context) (string, error) {
			_, err := o.Client.LiftQuarantine(ctx, t.ID)
			return "task " + t.ID + " runs again", err
		}}
	}
	return action{"x", "quarantine", "Cut off and freeze task " + t.ID + "?", func(ctx context.Context) (string, error) {
		_, err := o.Client.Quarantine(ctx, t.ID)
		return "task " + t.ID + " is in quarantine", err
	}}
}

func (o Options) approve(f *client.File) action {
	path := describe.Path(f)
	a := action{key: "a", label: "approve", do: func(ctx context.Context) (string, error) {
		result, err := o.Client.Approve(ctx, path, f.Digest)
		if err == nil && len(result.Skipped) > 0 {
			return fmt.Sprintf("approved %s in %s, and skipped %d", text.Count(result.Files, "file"), o.Near(path), len(result.Skipped)), nil
		}
		return "approved " + o.Near(path), err
	}}
	if f.Digest == "" {
		a.confirm = "Approve " + o.Near(path) + " as it is now, unseen?"
	}
	return a
}

func (o Options) revert(f *client.File) action {
	path := describe.Path(f)
	return action{key: "r", label: "revert", do: func(ctx context.Context) (string, error) {
		result, err := o.Client.Revert(ctx, path)
		if err == nil && !result.Reverted {
			err = errors.New("there is nothing to revert in it any more")
		} else if err == nil && result.Deleted {
			return "deleted " + o.Near(path), nil
		}
		return "reverted " + o.Near(path), err
	}}
}

// linesOf returns a file's change, with its lines escaped.
func (o Options) linesOf(ctx context.Context, f *client.File) []string {
	review, err := o.Client.Review(ctx, client.ReviewQuery{Path: describe.Path(f), Diff: true})
	switch {
	case err != nil:
		return []string{"It cannot be shown: " + text.Escape(err.Error())}
	case len(review.Files) != 1 || review.Files[0].Digest != f.Digest:
		return []string{"It has changed since it was listed."}
	case review.Files[0].Diff == "":
		return []string{"There is no difference to show: it is unchanged, or not a text of up to 1 MiB."}
	}
	var lines []string
	for line := range strings.Lines(review.Files[0].Diff) {
		if !strings.HasPrefix(line, "@@") || len(lines) > 0 {
			lines = append(lines, text.Escape(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    ")))
		}
	}
	return lines
}
