package run

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/secret"
	"github.com/seamwall/seamwall/pkg/policy"
)

// startTask readies the sandbox and the variables too.
func (p *Plan) startTask(ctx context.Context, c *client.Client, spec client.TaskSpec, rules *policy.Spec) (task *client.Task, err error) {
	if err := p.take(ctx, c, rules, spec.Policy == nil); err != nil {
		return nil, err
	}
	hidden, err := p.findHidden(ctx, slices.Concat(rules.Sandbox.Hide, p.opts.Hidden))
	if err != nil {
		return nil, fmt.Errorf("--hide: %w", err)
	}
	if err := p.makeEphemeral(ctx); err != nil {
		return nil, err
	}
	var saved []string
	err = p.user.rights().Do(func() (err error) {
		if saved, err = p.readSaved(); err != nil {
			return err
		}
		return p.findLogins(ctx)
	})
	if err != nil {
		return nil, err
	}
	p.finishVariables()
	var before trusted
	if rules.UsesGateway() {
		if before, err = p.trusted(); err != nil {
			return nil, err
		}
	}
	if err := p.takeSnapshot(ctx, c); err != nil {
		return nil, err
	}
	spec.UID, spec.Home, spec.Writable, spec.Confined = uint32(p.user.UID), locate("/", p.user.Home), p.hostsWritable(), p.sandbox != nil
	spec.Secrets, spec.Roots, spec.Seed = maps.Clone(p.opts.Secrets), string(before.own.Without(before.system).PEM()), p.seed
	spec.Local, spec.Publish, spec.Project, spec.Command, spec.Folder = true, p.opts.Publish, p.project(), p.commandName(), p.launch.Dir
	spec.Withheld = p.withheld()

	// The rest changes nothing of the task's, so it is done while the daemon waits for its disk.
	furnished := make(chan error, 1)
	go func() { furnished <- p.finishSandbox(ctx, hidden) }()
	if task, err = c.StartTask(ctx, spec); err == nil {
		err = errors.Join(grantSaved(ctx, c, task, saved), p.beginSnapshot(task))
	}
	if err = errors.Join(err, <-furnished); err == nil && p.sandbox != nil && task.Sockets == client.Unavailable && rules.SocketsMode() == policy.Enforce {
		err = p.closeSockets()
	}
	if err != nil || task.CA == "" {
		return task, err
	}
	seenAt, err := p.trust(before, task.CA)
	p.env = gateway.Environ(gateway.Setup(rules, task.Variables, seenAt, p.env), p.env)
	return task, err
}

// withheld is for the secrets that the caller has let the task have as they are.
func (p *Plan) withheld() (prints []uint64) {
	for _, pair := range p.env {
		name, value, _ := strings.Cut(pair, "=")
		if each := secret.PrintOf(value); each != 0 && len(prints) < client.MaxWithheld && (secret.Is(name, value) || secret.In(value)) {
			prints = append(prints, uint64(each))
		}
	}
	return prints
}

// commandName is never a prompt, which could hold anything.
func (p *Plan) commandName() string {
	if first := p.launch.Command[0]; p.agent == nil || p.lookPath(first) != "" {
		return filepath.Base(first)
	}
	return p.agent.Command
}

// take checks the run against its policy, which the task may follow by its name.
func (p *Plan) take(ctx context.Context, c *client.Client, rules *policy.Spec, follows bool) error {
	given := policy.New("run")
	given.Spec, p.rules, p.follows = *rules, rules, follows
	p.evaluator = sync.OnceValues(func() (*policy.Evaluator, error) {
		if len(p.savedRule.To) > 0 {
			given.Spec.Egress.Allow = append(slices.Clip(given.Spec.Egress.Allow), p.savedRule)
		}
		return policy.NewEvaluator(given, nil)
	})
	p.isWritten = func(path string) bool {
		if info, err := os.Lstat(path); err == nil && p.user.UID != 0 && info.Sys().(*syscall.Stat_t).Uid == 0 { // no task of the user's can have
			return false
		}
		f, err := c.File(ctx, path)
		return err != nil || f.Marked
	}
	switch {
	case slices.ContainsFunc(p.launch.Command, func(argument string) bool { return p.hasSecret([]byte(argument)) }):
		return errors.New("the command's arguments hold a secret that is lent (use single quotes, so that the task's own shell puts its token there)")
	case p.sandbox != nil:
	case len(rules.Credentials) > 0 && p.user.UID == 0:
		return errors.New("without a sandbox, a command that runs as root can read its credentials' secrets (call this through sudo from your own account)")
	case len(p.opts.Secrets) > 0:
		p.notef("without a sandbox, the command can read a lent secret wherever you can, as in your files and your shell's variables")
	}
	return errors.Join(p.adopt(rules.Sandbox), p.makeScratch())
}

// findLogins goes through all that may add to the policy: the agent's logins, and the user's variables and settings.
func (p *Plan) findLogins(ctx context.Context) error {
	if p.agent != nil {
		if err := p.admitAgent(ctx); err != nil {
			return err
		}
	}
	if p.sandbox != nil {
		return p.furnish()
	}
	// Of what sudo has left out, it gets only PATH.
	if p.env = p.user.variables(gateway.Environ(map[string]string{"PATH": p.Getenv("PATH")}, os.Environ())); p.agent != nil {
		p.env = gateway.Environ(p.agent.Set, gateway.Environ(map[string]string{"PATH": strings.Join(p.searchPath(), ":")}, p.env))
	}
	return nil
}

func (p *Plan) finishSandbox(ctx context.Context, hidden hiding) error {
	if p.sandbox == nil {
		return nil
	}
	err := p.user.rights().Do(func() error {
		p.showTools()
		p.coverSecretPlaces()
		return errors.Join(p.sift(ctx), p.furnishSystem(), p.hide(hidden), p.furnishGit(hidden))
	})
	p.coverSecrets()
	return err
}
