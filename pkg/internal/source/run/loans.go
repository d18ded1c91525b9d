package run

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/source/run/lend"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Anything else may be the secret itself, and is not quoted.
var usualVariable = regexp.MustCompile(`^[A-Z][A-Z0-9_]{0,39}$`)

// SecretIn returns the secret in one of the caller's variables.
func SecretIn(variable string) (string, error) {
	isSet := slices.ContainsFunc(callersVariables(), func(pair string) bool { return strings.HasPrefix(pair, variable+"=") })
	switch secret := trust.Getenv(callersVariables(), variable); {
	case secret != "":
		return secret, nil
	case isSet:
		return "", fmt.Errorf("%s is empty", variable)
	case !usualVariable.MatchString(variable):
		return "", errors.New("there is no such variable (give the name of one that holds the secret, with no $)")
	case os.Getenv("SUDO_UID") != "":
		return "", fmt.Errorf("%s is not set (export it; from a script, call sudo with --preserve-env=%[1]s)", variable)
	}
	return "", fmt.Errorf("%s is not set (export it)", variable)
}

// Borrow gets the user's logins for the project's remotes, and adds their credentials to a policy.
func (p *Plan) Borrow(ctx context.Context, c *client.Client, kinds []string, spec *policy.Spec) error {
	gitDir := p.gitDir()
	if gitDir == "" {
		return errors.New("the workspace is not a git repository")
	}
	config := gitDir + "/config"
	remotes, err := c.Remotes(ctx, config)
	if err != nil {
		return err
	}
	if len(remotes.Others) > 0 {
		note := fmt.Sprintf("nothing is lent for %s that a task may have put in the project's config: %s (to lend your login there too: %s approve %s)",
			text.Count(len(remotes.Others), "remote"), describe.Remotes(remotes.Others), describe.Command(), text.ShellWord(config))
		if p.notes = append(p.notes, note); len(remotes.Given) == 0 {
			return errors.New(note)
		}
	}
	loan, err := lend.Logins(lend.Request{
		Kinds: kinds, Remotes: remotes.Given, Trunks: trunksIn(gitDir), Getenv: p.Getenv,
		Run: func(input string, command ...string) (string, error) { return p.asUser(ctx, input, command) },
	}, spec)
	if err != nil {
		return err
	}
	maps.Copy(loan.Secrets, p.opts.Secrets) // what is named outranks what is found
	p.opts.Secrets, p.notes = loan.Secrets, append(p.notes, loan.Notes...)
	p.gitSettings = loan.Settings
	for _, pair := range loan.Variables {
		name, value, _ := strings.Cut(pair, "=")
		p.loginEnv[name] = value
	}
	if p.holdsSecret(config) {
		return fmt.Errorf("%s holds the login, and the task needs that file (take it out, and let a credential helper keep it)", config)
	}
	p.loginFiles = append(p.loginFiles, slices.DeleteFunc(loan.Files, func(file string) bool { return !p.holdsSecret(file) })...)
	return nil
}

// gitDir returns the folder that has the config of the workspace's repository, or "".
func (p *Plan) gitDir() string {
	if len(p.writable) == 0 {
		return ""
	}
	workspace := defaultWorkspace(p.writable[0], locate("/", p.user.Home))
	if len(workspace) > 1 {
		return workspace[1]
	} else if info, err := os.Lstat(workspace[0] + "/.git"); err != nil || !info.IsDir() {
		return ""
	}
	return workspace[0] + "/.git"
}

// trunksIn returns the default branches of a repository's remotes. A task can write these, so they only ever narrow.
func trunksIn(gitDir string) (branches []string) {
	const most = 16
	plainBranch := regexp.MustCompile(`^ref: refs/remotes/[^/]+/([\w./-]{1,200}\w)$`)
	remotes, _ := os.ReadDir(gitDir + "/refs/remotes") // it may have none
	for _, remote := range remotes[:min(len(remotes), most)] {
		if match := plainBranch.FindStringSubmatch(firstLine(filepath.Join(gitDir, "refs/remotes", remote.Name(), "HEAD"))); match != nil {
			branches = append(branches, match[1])
		}
	}
	return branches
}

// asUser runs one of the host's programs outside the project, with no terminal on which to ask anything.
func (p *Plan) asUser(ctx context.Context, input string, command []string) (string, error) {
	path := p.lookPath(command[0])
	if path == "" {
		return "", fmt.Errorf("%s is not installed", command[0])
	} else if p.isWritable(locate("/", path)) {
		return "", fmt.Errorf("%s is in a folder that tasks can write", path)
	}
	for word := range strings.FieldsFuncSeq(strings.Join(command[1:], " "), func(c rune) bool { return strings.ContainsRune(" \t\"';|&()<>=", c) }) {
		if path := p.onHost(strings.Replace(word, "$HOME", "~", 1)); path != "" && p.isWritable(locate("/", path)) {
			p.notef("your command for a login is not run, since tasks can write %s", path)
			return "", errors.New(word + " is in a folder that tasks can write")
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // a keyring may have to be unlocked
	defer cancel()
	user, quiet := p.user, map[string]string{"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": "", "GIT_DIR": os.DevNull}
	quiet["PATH"] = strings.Join(slices.DeleteFunc(p.searchPath(), func(dir string) bool {
		resolved, _, err := p.route(dir)
		return !filepath.IsAbs(dir) || err != nil || p.isWritable(resolved)
	}), ":")
	if session := fmt.Sprint("/run/user/", user.UID); p.Getenv("XDG_RUNTIME_DIR") == "" && locate("/", session) != "" {
		quiet["XDG_RUNTIME_DIR"] = session // sudo has left out where the keyring is
	}
	cmd := exec.CommandContext(ctx, path, command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.WaitDelay = "/", gateway.Environ(quiet, p.hostEnv), strings.NewReader(input), time.Second
	if cmd.SysProcAttr = (&syscall.SysProcAttr{Setsid: true}); os.Geteuid() != user.UID {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID)}
		for _, group := range user.Groups {
			cmd.SysProcAttr.Credential.Groups = append(cmd.SysProcAttr.Credential.Groups, uint32(group))
		}
	}
	output, err := cmd.Output()
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) { // git's cache leaves a server running
		return "", fmt.Errorf("%s: %w", command[0], err)
	}
	return string(output), nil
}

// A shorter secret could be part of anything.
const shortSecret = 8

// hasSecret takes a short one only as the whole of a text.
func (p *Plan) hasSecret(content []byte) bool {
	for _, secret := range p.opts.Secrets {
		secret = strings.TrimSpace(secret)
		if string(content) == secret || len(secret) >= shortSecret && (bytes.Contains(content, []byte(secret)) ||
			bytes.Contains(bytes.ToLower(content), bytes.ToLower([]byte(strings.ReplaceAll(url.QueryEscape(secret), "+", "%20"))))) {
			return true
		}
	}
	return false
}

// holdsSecret is false of what the user cannot read, as the task cannot either.
func (p *Plan) holdsSecret(file string) bool {
	var content []byte
	_ = p.user.rights().Do(func() error {
		content = p.read(locate("/", file), 1<<20)
		return nil
	})
	return p.hasSecret(content) || len(content) > 0 && strings.HasSuffix(file, "credentials")
}

// hideCopies covers the project's files from which a lent secret's variable may have come.
func (p *Plan) hideCopies() {
	for _, dir := range slices.Compact(append([]string{p.sandbox.dir}, p.sandbox.workspace...)) {
		files, _ := filepath.Glob(escapeGlob(dir) + "/.env*") // then it has none
		for _, file := range files {
			if p.sandbox.all().Shows(locate("/", file)) && p.holdsSecret(file) {
				p.loginFiles = append(p.loginFiles, file)
				p.notef("%s holds a secret that is lent, so it is hidden from the task", file)
			}
		}
	}
}

// coverSecrets keeps what is lent, and what is Seamwall's own, out of the sandbox's files.
func (p *Plan) coverSecrets() {
	s := p.sandbox
	if len(p.opts.Secrets) > 0 {
		p.hideCopies()
	}
	for _, socket := range slices.Concat(p.rules.Sockets.Allow, p.savedSockets) {
		s.showSocket(socket)
	}
	s.coverOwn()
	for _, c := range p.rules.Credentials {
		if !c.IsLent() {
			s.hideSecret(c.Secret.File)
		}
	}
	for _, file := range p.loginFiles {
		s.hideSecret(file)
	}
}
