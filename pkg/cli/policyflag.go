package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/internal/daemon/policydir"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

// policyFlag reads --policy, which gives either a file with its one policy, or a name.
func policyFlag(c *cli.Context) (file *policyFile, p *policy.Policy, name string, err error) {
	if name = c.String("policy"); !isPolicyFile(name) {
		return nil, nil, name, nil
	}
	if file, err = readPolicyFile(name, false); err != nil {
		return nil, nil, "", err
	}
	if p, err = file.pick(""); err == nil && file.info != nil && p.Spec.NamesSecret() {
		err = policydir.VetOwner(name, file.info, p)
	}
	if err == nil {
		file.printWarnings()
	}
	return file, p, "", err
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

// refuseTaskWritten keeps a task from choosing the next one's policy.
func refuseTaskWritten(c *cli.Context, in instance, file *policyFile) error {
	if file == nil || file.realPath == "" {
		return nil
	}
	route, _ := routeTo(file.name) // a task's link could lead to a looser policy of the host's
	paths := append(route.links(), file.realPath)
	for _, c := range file.policies[0].Spec.Credentials { // and its CA says who may pass for an upstream
		if route, err := routeTo(c.CA.File); c.IsLent() && c.CA.File != "" && err == nil {
			paths = append(append(paths, route.links()...), route.file)
		}
	}
	for _, path := range paths {
		digest := map[string]string{file.realPath: file.digest}[path]
		mark, err := in.FileAsRead(c.Context, path, digest)
		if err != nil {
			return fmt.Errorf("check who wrote %s: %w", path, err)
		}
		if mark.Marked {
			return fmt.Errorf("%s wrote the policy file, or one that it names (read it, then: %s approve %s)", writerOf(mark), describe.Command(), text.ShellWord(path))
		} else if err := file.refuseUnapproved(mark); digest != "" && err != nil {
			return err
		}
	}
	return nil
}
