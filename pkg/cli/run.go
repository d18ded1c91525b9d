package cli

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/source/run"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

func runCommand() *cli.Command {
	return &cli.Command{
		Name: "run", Usage: "run a command as a task", ArgsUsage: "-- COMMAND [ARG...]",
		Description: "With no --policy and no --allow, the command can reach nothing.",
		Flags: []cli.Flag{
			&cli.StringSliceFlag{Name: "allow", Usage: "allow `DEST`: a name, address or CIDR, on TCP 443 unless it gives a port"},
			&cli.StringFlag{Name: "policy", Usage: "the policy in `FILE`, or one by name from the daemon's --policy-dir"},
			&cli.StringFlag{Name: "mode", Usage: "`MODE`: enforce, or audit to refuse nothing"},
			&cli.StringFlag{Name: "ttl", Usage: "kill the command after `DURATION`"},
			&cli.StringFlag{Name: "task", Usage: "the task's `ID`"},
			&cli.StringFlag{Name: "isolation", Value: "bubblewrap", Usage: "`SANDBOX`: bubblewrap, or none for a command that brings its own"},
			&cli.StringFlag{Name: "workspace", Usage: "the writable `DIR`", DefaultText: "the git work tree, or else the current folder"},
			&cli.StringSliceFlag{Name: "rw", Usage: "also let the command write `PATH`"},
			&cli.StringSliceFlag{Name: "ro", Usage: "let the command read `PATH`, though it would be hidden or writable"},
			&cli.StringSliceFlag{Name: "env", Usage: "set `NAME=VALUE`, or pass on a NAME that would be hidden"},
			&cli.BoolFlag{Name: "quiet", Aliases: []string{"q"}, Usage: "print no refusals and no summary", DisableDefaultText: true},
			stateDirFlag(),
		},
		Before: wantArgs(1, -1),
		Action: func(c *cli.Context) error {
			status, err := runTask(c)
			if err != nil && !errors.As(err, new(exit)) {
				return exit{run.StatusFailed, err}
			} else if err != nil {
				return err
			}
			return exit{status, nil}
		},
	}
}

func runTask(c *cli.Context) (int, error) {
	opts := run.Options{
		Command: c.Args().Slice(), Quiet: c.Bool("quiet"), Unsandboxed: c.String("isolation") == "none",
		Workspace: c.String("workspace"), Writable: c.StringSlice("rw"), Readable: c.StringSlice("ro"), Env: c.StringSlice("env"),
	}
	if !opts.Unsandboxed && !slices.Contains([]string{"bubblewrap", "bwrap"}, c.String("isolation")) {
		return 0, fmt.Errorf("unknown --isolation %q (valid: bubblewrap, none)", c.String("isolation"))
	}
	if opts.Unsandboxed && len(opts.Writable)+len(opts.Readable)+len(opts.Workspace) > 0 {
		return 0, errors.New("--workspace, --rw and --ro need a sandbox, and --isolation none has none")
	}
	override, err := policyOverrides(c)
	if err != nil {
		return 0, err
	}
	spec := client.TaskSpec{ID: c.String("task"), Policy: policy.New("run")}
	var file *policyFile
	if source := c.String("policy"); isPolicyFile(source) {
		if file, err = readPolicyFile(source, false); err != nil {
			return 0, err
		}
		if spec.Policy, err = file.pick(""); err != nil {
			return 0, err
		}
		file.printWarnings()
	} else if c.IsSet("policy") {
		spec.Policy, spec.PolicyName = nil, source
	}

	in, err := instanceOf(c)
	if err != nil {
		return 0, err
	}
	opts.Layout = in.layout
	plan, err := run.Prepare(opts)
	if err != nil {
		return 0, err
	}
	if err := in.ensureDaemon(c); err != nil {
		return 0, err
	}
	if err := refuseTaskWritten(c, in, file); err != nil {
		return 0, err
	}
	if spec.Policy == nil {
		named, err := namedPolicy(c, in, spec.PolicyName)
		if err != nil {
			return 0, err
		}
		if override != nil { // then it is a policy of its own, and follows no file
			spec.Policy, spec.PolicyName = named, ""
		}
	}
	if override != nil {
		override(&spec.Policy.Spec)
	}
	return plan.Run(c.Context, in.Client, spec)
}

// isPolicyFile goes by the spelling alone. If a file could stand in for a name,
// a task could plant one.
func isPolicyFile(source string) bool {
	return strings.Contains(source, "/") || slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(source)))
}

// namedPolicy fetches a policy from the daemon's --policy-dir.
func namedPolicy(c *cli.Context, in instance, name string) (*policy.Policy, error) {
	p, err := in.Policy(c.Context, name)
	if _, absent := os.Stat(name); err != nil && absent == nil {
		err = fmt.Errorf("%w; for the file, write ./%s", err, name)
	}
	return p, err
}

// policyOverrides returns what the flags change in a policy, or nil.
func policyOverrides(c *cli.Context) (func(*policy.Spec), error) {
	var rule policy.Rule
	for _, list := range c.StringSlice("allow") {
		for item := range strings.SplitSeq(list, ",") {
			to, err := policy.ParseDestination(item)
			if err != nil {
				return nil, fmt.Errorf("--allow: %w", err)
			}
			rule.To = append(rule.To, to)
		}
	}
	mode := policy.Mode(strings.ToLower(c.String("mode")))
	if c.IsSet("mode") && mode != policy.Enforce && mode != policy.Audit {
		return nil, fmt.Errorf("unknown --mode %q (valid: enforce, audit)", mode)
	}
	var ttl policy.Duration
	if c.IsSet("ttl") {
		if err := ttl.UnmarshalText([]byte(c.String("ttl"))); err != nil {
			return nil, fmt.Errorf("--ttl: %w", err)
		}
	}
	if len(rule.To) == 0 && mode == "" && ttl == 0 {
		return nil, nil
	}
	return func(s *policy.Spec) {
		if len(rule.To) > 0 {
			s.Egress.Allow = append(s.Egress.Allow, rule)
		}
		if mode != "" {
			s.Mode = mode
		}
		if ttl != 0 {
			s.TTL = ttl
		}
	}, nil
}

// refuseTaskWritten keeps a task from choosing the next one's policy. A file is
// marked before it is written, so asking after the read is sound.
func refuseTaskWritten(c *cli.Context, in instance, file *policyFile) error {
	if file == nil || file.realPath == "" {
		return nil
	}
	mark, err := in.File(c.Context, file.realPath)
	if refusal := (*client.Error)(nil); errors.As(err, &refusal) && refusal.Status == http.StatusNotImplemented {
		return nil // the task's own warning says that files are not guarded
	} else if err != nil {
		return fmt.Errorf("check who wrote %s: %w", file.realPath, err)
	}
	if mark.Marked {
		return fmt.Errorf("%s wrote the policy file (read it, then: sudo seamwall approve %s)", writerOf(mark), text.ShellWord(file.realPath))
	}
	return nil
}
