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
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/source/run/lend"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// Anything else may be the secret itself, and is not quoted.
var usualVariable = regexp.MustCompile(`^[A-Z][A-Z0-9_]{0,39}$`)

// SecretIn returns the secret in one of the caller's variables.
func SecretIn(variable string) (string, error) {
	switch secret, isSet := os.LookupEnv(variable); {
	case secret != "":
		return secret, nil
	case isSet:
		return "", fmt.Errorf("%s is empty", variable)
	case !usualVariable.MatchString(variable):
		return "", errors.New("there is no such variable (give the name of one that holds the secret, with no $)")
	case os.Getenv("SUDO_UID") != "":
		return "", fmt.Errorf("%s is not set (call sudo with --preserve-env=%[1]s)", variable)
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
	env := environment(p.launch.User, false, nil)
	loan, err := lend.Logins(lend.Request{
		Kinds: kinds, Remotes: remotes.Given, Trunks: trunksIn(gitDir), Getenv: func(name string) string { return trust.Getenv(env, name) },
		Run: func(input string, command ...string) (string, error) { return p.asUser(ctx, env, input, command) },
	}, spec)
	if err != nil {
		return err
	}
	maps.Copy(loan.Secrets, p.opts.Secrets) // what is named outranks what is found
	p.opts.Secrets, p.notes = loan.Secrets, append(p.notes, loan.Notes...)
	p.env = gateway.Environ(gateway.GitSettings(p.env, loan.Settings), p.env)
	for _, pair := range loan.Variables {
		name, value, _ := strings.Cut(pair, "=")
		p.env = gateway.Environ(map[string]string{name: value}, p.env)
	}
	if p.holdsSecret(config) {
		return fmt.Errorf("%s holds the login, and the task needs that file (take it out, and let a credential helper keep it)", config)
	}
	if p.sandbox != nil {
		p.sandbox.secrets = append(p.sandbox.secrets, slices.DeleteFunc(loan.Files, func(file string) bool { return !p.holdsSecret(file) })...)
	}
	return nil
}

// gitDir returns the folder that has the config of the workspace's repository, or "".
func (p *Plan) gitDir() string {
	if len(p.writable) == 0 {
		return ""
	}
	workspace := defaultWorkspace(p.writable[0], locate("/", p.launch.User.Home))
	if len(workspace) > 1 {
		return workspace[1]
	} else if info, err := os.Lstat(workspace[0] + "/.git"); err != nil || !info.IsDir() {
		return ""
	}
	return workspace[0] + "/.git"
}

var plainBranch = regexp.MustCompile(`^ref: refs/remotes/[^/]+/([\w./-]{1,200}\w)$`)

// trunksIn returns the default branches of a repository's remotes. A task can write these, so they only ever narrow.
func trunksIn(gitDir string) (branches []string) {
	const most = 16
	remotes, _ := os.ReadDir(gitDir + "/refs/remotes") // it may have none
	for _, remote := range remotes[:min(len(remotes), most)] {
		if match := plainBranch.FindStringSubmatch(firstLine(filepath.Join(gitDir, "refs/remotes", remote.Name(), "HEAD"))); match != nil {
			branches = append(branches, match[1])
		}
	}
	return branches
}

// asUser runs one of the host's programs outside the project, with no terminal on which to ask anything.
func (p *Plan) asUser(ctx context.Context, env []string, input string, command []string) (string, error) {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return "", fmt.Errorf("%s is not installed", command[0])
	} else if slices.ContainsFunc(p.writable, func(dir string) bool { return nofollow.Within(locate("/", path), dir) }) {
		return "", fmt.Errorf("%s is in a folder that tasks can write", path)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute) // a keyring may have to be unlocked
	defer cancel()
	user, quiet := p.launch.User, map[string]string{"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": "", "GIT_DIR": os.DevNull}
	if session := fmt.Sprint("/run/user/", user.UID); trust.Getenv(env, "XDG_RUNTIME_DIR") == "" && locate("/", session) != "" {
		quiet["XDG_RUNTIME_DIR"] = session // sudo has left out where the keyring is
	}
	cmd := exec.CommandContext(ctx, path, command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.WaitDelay = "/", gateway.Environ(quiet, env), strings.NewReader(input), time.Second
	if cmd.SysProcAttr = (&syscall.SysProcAttr{Setsid: true}); os.Geteuid() != user.UID {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID)}
		for _, group := range user.Groups {
			cmd.SysProcAttr.Credential.Groups = append(cmd.SysProcAttr.Credential.Groups, uint32(group))
		}
	}
	output, err := cmd.Output()
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) { // git's cache leaves a server running
		return "", fmt.Errorf("%s %s: %w", command[0], command[1], err)
	}
	return string(output), nil
}

// hasSecret takes a short one only as the whole of a text, as it could be part of anything.
func (p *Plan) hasSecret(content []byte) bool {
	const short = 8
	for _, secret := range p.opts.Secrets {
		secret = strings.TrimSpace(secret)
		if string(content) == secret || len(secret) >= short && (bytes.Contains(content, []byte(secret)) ||
			bytes.Contains(bytes.ToLower(content), bytes.ToLower([]byte(strings.ReplaceAll(url.QueryEscape(secret), "+", "%20"))))) {
			return true
		}
	}
	return false
}

// readAsUser returns nothing for what the user cannot read, as the task cannot either.
func (p *Plan) readAsUser(file string) (content []byte) {
	_ = p.launch.User.rights().Do(func() error {
		f, err := nofollow.Open(locate("/", file))
		if err == nil {
			defer f.Close()
			content, err = f.Read(1 << 20)
		}
		return err
	})
	return content
}

func (p *Plan) holdsSecret(file string) bool {
	content := p.readAsUser(file)
	return p.hasSecret(content) || len(content) > 0 && strings.HasSuffix(file, "credentials")
}

// Where people set their variables, under the home folder.
var shellFiles = []string{".env", ".envrc", ".profile", ".bashrc", ".bash_profile", ".zshenv", ".zprofile", ".zshrc", ".config/fish/config.fish", ".config/fish/fish_variables"}

// hideCopies covers the usual files from which a lent secret's variable may have come.
func (p *Plan) hideCopies() {
	var files []string
	for _, name := range shellFiles {
		files = append(files, filepath.Join(p.launch.User.Home, name))
	}
	for _, dir := range append([]string{string(p.launch.Dir)}, p.sandbox.workspace...) {
		entries, _ := os.ReadDir(dir) // then it has none
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), ".env") {
				files = append(files, filepath.Join(dir, entry.Name()))
			}
		}
	}
	for _, file := range slices.Compact(slices.Sorted(slices.Values(files))) {
		if p.holdsSecret(file) {
			p.sandbox.secrets, p.notes = append(p.sandbox.secrets, file), append(p.notes, file+" holds a secret that is lent, so it is hidden from the task")
		}
	}
}

// withholdSecrets keeps what is lent out of the command's variables, arguments and files.
func (p *Plan) withholdSecrets() error {
	if slices.ContainsFunc(p.launch.Command, p.hasSecret) {
		return errors.New("the command's arguments hold a secret that is lent (use single quotes, so that the task's own shell puts its token there)")
	}
	if p.sandbox != nil && len(p.opts.Secrets) > 0 {
		p.hideCopies()
	}
	p.env = slices.DeleteFunc(p.env, func(pair string) bool {
		_, value, _ := strings.Cut(pair, "=")
		return p.hasSecret([]byte(value))
	})
	return nil
}
