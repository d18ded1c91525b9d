package run

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run/home"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Save keeps a destination for the later runs of a task's project. It returns the file.
func Save(t *client.Task, destination string) (file string, err error) {
	id, err := caller()
	switch {
	case err != nil:
		return "", err
	case t.Project == "":
		return "", fmt.Errorf("task %s was not started by run in a project (add the rule to its policy)", t.ID)
	case int(t.UID) != id.UID:
		return "", fmt.Errorf("task %s is another user's, who alone can keep rules for that project", t.ID)
	}
	err = id.rights().Do(func() (err error) {
		file, err = home.Save(id.Home, t.Project, destination)
		return err
	})
	return file, err
}

// project returns "" for a run that has no workspace.
func (p *Plan) project() string {
	if p.sandbox != nil && len(p.sandbox.workspace) > 0 {
		return projectOf(p.sandbox.workspace)
	} else if p.sandbox == nil && len(p.writable) > 0 {
		return projectOf(p.writable)
	}
	return ""
}

// readSaved returns what has been kept for the project. Call it with the user's rights.
func (p *Plan) readSaved() (destinations []string, err error) {
	file := home.SavedFile(p.user.Home, p.project())
	if _, absent := os.Lstat(file); p.project() == "" || errors.Is(absent, os.ErrNotExist) {
		return nil, nil
	}
	resolved, content := p.readSettings(file)
	isCovered := p.sandbox != nil && nofollow.Within(resolved, p.sandbox.own())
	if resolved != "" && (!isCovered && p.isWritable(resolved) || p.isWritten(resolved)) {
		return nil, fmt.Errorf("a task may have written the project's saved rules (read them, then: %s approve %s)", describe.Command(), text.ShellWord(resolved))
	}
	destinations, err = home.Saved([]byte(content))
	for _, to := range destinations {
		if _, notSocket := policy.ParseSocket(to); notSocket == nil {
			p.savedSockets = append(p.savedSockets, to)
		} else if parsed, err := policy.ParseDestination(to); err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		} else {
			p.savedRule.To = append(p.savedRule.To, parsed)
		}
	}
	return destinations, err
}

// grantSaved leaves the policy as it is, so a task still follows it and its deny rules still win.
func grantSaved(ctx context.Context, c *client.Client, task *client.Task, destinations []string) error {
	for _, to := range destinations {
		if _, err := c.Allow(ctx, task.ID, client.Grant{To: to}); err != nil {
			return fmt.Errorf("allow %s, which is saved for the project: %w", to, err)
		}
	}
	return nil
}
