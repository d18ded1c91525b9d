package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

type policyFile struct {
	name     string
	realPath string // of the very file that was read; "" for a pipe
	policies []*policy.Policy
	warnings []policy.Problem
}

// readPolicyFile takes - for standard input.
func readPolicyFile(name string) (*policyFile, error) {
	file, f := &policyFile{name: name}, os.Stdin
	if name == "-" {
		file.name = "stdin"
	} else {
		var err error
		if f, err = os.Open(name); err != nil {
			return nil, err
		}
		defer f.Close()
	}
	content, err := io.ReadAll(io.LimitReader(f, policy.MaxFileSize+1))
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
		if file.realPath, err = os.Readlink(fmt.Sprintf("/proc/self/fd/%d", f.Fd())); err != nil {
			return nil, err
		}
	}
	file.policies, file.warnings, err = policy.Parse(file.name, content)
	return file, err
}

// pick returns the policy with a name or, given none, the only one.
func (f *policyFile) pick(name string) (*policy.Policy, error) {
	var names []string
	for _, p := range f.policies {
		if p.Metadata.Name == name || name == "" && len(f.policies) == 1 {
			return p, nil
		}
		names = append(names, p.Metadata.Name)
	}
	if name == "" {
		return nil, fmt.Errorf("%s holds several policies (%s), where one is needed", f.name, strings.Join(names, ", "))
	}
	return nil, fmt.Errorf("%s has no policy named %q (%s)", f.name, name, text.Suggest(name, names))
}

func (f *policyFile) printWarnings() {
	for _, warning := range f.warnings {
		warning.Message = "warning: " + warning.Message
		fmt.Fprintln(os.Stderr, text.Escape(warning.String()))
	}
}
