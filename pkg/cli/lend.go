package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// secretsFlag reads each NAME=SOURCE of --secret. No error quotes a source, as it may be the secret itself.
func secretsFlag(c *cli.Context, form string, read func(source string) (string, error)) (secrets map[string]string, err error) {
	secrets = map[string]string{}
	for _, pair := range c.StringSlice("secret") {
		name, source, _ := strings.Cut(pair, "=")
		if _, repeated := secrets[name]; name == "" || strings.Trim(source, "=") == "" {
			return nil, fmt.Errorf("--secret takes %s, where NAME is a credential's", form)
		} else if repeated {
			return nil, fmt.Errorf("--secret is given twice for %.60s", name)
		}
		if secrets[name], err = read(source); err != nil {
			return nil, fmt.Errorf("--secret %.60s: %w", name, err)
		}
	}
	return secrets, nil
}

// secretInFile takes - for standard input.
func secretInFile(name string) (_ string, err error) {
	const limit = 64 << 10 // the daemon has a lower one, and says so
	f := os.Stdin
	if name != "-" {
		f, err = os.Open(name)
	}
	var content []byte
	if err == nil {
		defer f.Close()
		content, err = io.ReadAll(io.LimitReader(f, limit))
	}
	if failure := (*fs.PathError)(nil); errors.As(err, &failure) {
		return "", fmt.Errorf("read its file: %w", failure.Err)
	}
	return text.Decode(content)
}

// givesAway reports whether it hands a task anything of the caller's.
func (f *policyFile) givesAway() bool {
	return slices.ContainsFunc(f.policies, func(p *policy.Policy) bool { return len(p.Spec.Credentials) > 0 || p.Spec.Sandbox.Opens() })
}

// needsApproval reports whether a policy that gives something away may have come with a repository.
func (f *policyFile) needsApproval() bool {
	if !f.givesAway() || f.realPath == "" || nofollow.Within(f.realPath, "/etc") { // which some keep in git
		return false
	}
	for dir := filepath.Dir(f.realPath); dir != "/"; dir = filepath.Dir(dir) {
		if slices.ContainsFunc([]string{".git", ".hg", ".jj", ".svn"}, func(name string) bool { return exists(filepath.Join(dir, name)) }) {
			return true
		}
	}
	return false
}

func (f *policyFile) refuseUnapproved(mark *client.File) error {
	if mark.Vouched || !f.needsApproval() {
		return nil
	}
	var deeds []string
	for _, p := range f.policies {
		for _, c := range p.Spec.Credentials {
			deeds = append(deeds, "send the secret of "+c.Name+" to "+c.Upstream)
		}
		if s := p.Spec.Sandbox; s.Opens() {
			deeds = append(deeds, "give the task "+text.Clip(strings.Join(slices.Concat(s.RW, s.RO, s.Env), ", "), 200))
		}
	}
	return fmt.Errorf("the policy file is in a repository, and would %s (read it, then: %s approve %s)", strings.Join(deeds, ", and "), describe.Command(), text.ShellWord(f.realPath))
}
