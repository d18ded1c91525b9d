package run

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run/confine"
	"github.com/seamwall/seamwall/pkg/internal/source/run/home"
	"github.com/seamwall/seamwall/pkg/internal/source/run/inside"
	"github.com/seamwall/seamwall/pkg/internal/source/run/mounts"
	"github.com/seamwall/seamwall/pkg/internal/source/run/profile"
	"github.com/seamwall/seamwall/pkg/internal/source/run/settings"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Options describe a run.
type Options struct {
	Layout   layout.Layout
	StateDir string // as given for Layout
	Command  []string
	Quiet    bool
	Notify   string
	Agent    string
	SSHAgent string            // its socket
	Secrets  map[string]string // to lend, by their credentials' names
	Publish  []uint16
	Snapshot Snapshot

	Ephemeral   bool
	Unsandboxed bool
	Workspace   string
	Writable    []string
	Readable    []string
	Hidden      []string
	Env         []string
}

// A Plan is a run that has been checked, and has started nothing yet.
type Plan struct {
	opts     Options
	user     identity
	hostEnv  []string
	agent    *agent
	needs    *profile.Needs
	sandbox  *sandbox // nil without one
	writable []string
	launch   inside.Launch
	env      []string
	notes    []string
	notify   notifier
	folder   string // for the files that are made for the command; it goes when the run ends

	isWritten func(path string) bool // by a task, and not approved
	lending
	furnishing
	keeping
}

// lending is the state of what is lent to the task.
type lending struct {
	rules        *policy.Spec
	follows      bool                              // so nothing can be added to them
	evaluator    func() (*policy.Evaluator, error) // of the rules as they were given
	seed         string
	savedRule    policy.Rule
	savedSockets []string
	added        []string // the names of credentials

	loginEnv      map[string]string
	loginSettings map[string]map[string]any // by their files, as the profile names them
	loginFiles    []string
	gitSettings   [][2]string
	subscriptions []*subscription
}

// furnishing is the state of what is shown to it. Its paths are the host's real ones.
type furnishing struct {
	copier           settings.Copier
	copied           map[string]bool // by their places inside
	searched         map[string]bool // folders of programs
	merged           []string        // by their places inside
	unsifted         []string
	skills           []string // those of unsifted that are not toolchains, and so are searched throughout
	loose            []string // folders of programs that are no toolchain's
	masked           []string
	broad            []string
	secretPlaces     []string
	agentPlaces      []string
	gitConfigs       []string // their texts
	followsResolvers bool
}

func (p *Plan) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.notes, note) {
		p.notes = append(p.notes, note)
	}
}

// noteOnce is for what would otherwise be said at every start.
func (p *Plan) noteOnce(format string, args ...any) {
	if p.sandbox.home.IsNews(fmt.Sprintf(format, args...)) {
		p.notef(format, args...)
	}
}

func (p *Plan) isWritable(resolved string) bool {
	return slices.ContainsFunc(p.writable, func(dir string) bool { return nofollow.Within(resolved, dir) })
}

// Prepare checks all that it can without the daemon.
func Prepare(opts Options) (*Plan, error) {
	if err := inside.KeepDescriptors(); err != nil {
		return nil, err
	}
	user, err := caller()
	if err != nil {
		return nil, err
	}
	dir, err := os.Getwd()
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("find the current folder: %w", err)
	}
	p := &Plan{opts: opts, user: user, hostEnv: user.variables(callersVariables())}
	p.seed, p.loginEnv, p.loginSettings, p.copied, p.searched = gateway.NewSeed(), map[string]string{}, map[string]map[string]any{}, map[string]bool{}, map[string]bool{}
	if p.needs, err = profile.Tools(profile.Site); err != nil {
		return nil, err
	}
	if opts.Agent != "" {
		found, err := profile.FindAgent(profile.Site, opts.Agent)
		if err != nil {
			return nil, err
		}
		p.agent, p.launch.Agent = (*agent)(found), found.Command
		opts.Command = p.agent.commandLine(opts.Command)
		p.needs.Add(&found.Needs)
	}
	if opts.Unsandboxed {
		p.writable = slices.DeleteFunc(defaultWorkspace(dir, locate("/", user.Home)), func(path string) bool { return path == "/" })
		if user.UID == 0 {
			p.notef("without a sandbox, a command that runs as root can leave its task (call this through sudo from your own account)")
		}
	} else {
		if p.sandbox, p.notes, err = newSandbox(&opts, user, dir); err != nil {
			return nil, err
		}
		if _, err := p.sandbox.bubblewrap(); err != nil {
			return nil, err
		}
		filter, err := confine.Filter()
		if err != nil {
			return nil, err
		}
		dir, p.writable, p.launch.Filter = p.sandbox.dir, slices.Concat(p.sandbox.workspace, p.sandbox.writable), string(filter)
	}
	if opts.Notify != "" {
		if p.notify, err = newNotifier(opts.Notify, user); err != nil {
			return nil, err
		}
	}
	p.launch.Command, p.launch.Dir, p.launch.UID, p.launch.GID, p.launch.Groups = opts.Command, dir, user.UID, user.GID, user.Groups
	return p, nil
}

// adopt takes what a policy says of the sandbox. Its paths start from the workspace.
func (p *Plan) adopt(more policy.Sandbox) error {
	s := p.sandbox
	if s == nil && len(more.Hide) > 0 {
		return errors.New("the policy's sandbox.hide needs a sandbox, and --isolation none has none")
	} else if s == nil {
		return nil
	}
	fromTop := func(paths []string) (all []string) {
		for _, path := range paths {
			if !filepath.IsAbs(path) && path[0] != '~' && len(s.workspace) > 0 {
				path = s.workspace[0] + "/" + path
			}
			all = append(all, path)
		}
		return all
	}
	err := errors.Join(s.share("sandbox.rw", mounts.Writable, fromTop(more.RW)), s.share("sandbox.ro", mounts.ReadOnly, fromTop(more.RO)))
	p.writable = slices.Concat(s.workspace, s.writable)
	return err
}

func (p *Plan) usersScratch() string { return filepath.Join(p.folder, "user") }
func (p *Plan) stage() string        { return filepath.Join(p.folder, "root") }

func (p *Plan) makeScratch() (err error) {
	// A task can have /tmp for its workspace, so that is the last resort.
	for _, folder := range []string{"/run", fmt.Sprint("/run/user/", p.user.UID), "/tmp"} {
		if p.folder, err = os.MkdirTemp(cmp.Or(locate("/", folder), folder), "seamwall-run-"); err == nil {
			break
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(p.folder, 0o711), os.Mkdir(p.stage(), 0o700), os.Mkdir(p.usersScratch(), 0o700), os.Chown(p.usersScratch(), p.user.UID, -1))
}

func (p *Plan) clean() {
	p.hostWrites.Stop()
	if s := p.sandbox; s != nil {
		_ = p.user.rights().Do(func() error {
			if s.home != nil {
				_ = s.home.Close() // what stays is empty
			}
			if p.kept != nil {
				_ = p.snapshots.Discard(p.kept) // or else it expires
			}
			if s.throwaway != nil {
				_ = s.throwaway.Remove() // or else the next run does
			}
			home.RemoveAbandoned(s.realHome)
			return nil
		})
	}
	_ = os.RemoveAll(p.folder) // a reboot clears what stays
}
