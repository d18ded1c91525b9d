package policydir

import (
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/seamwall/seamwall/pkg/policy"
)

func isRoots(info os.FileInfo) bool {
	return info != nil && info.Sys().(*syscall.Stat_t).Uid == 0 && info.Mode()&0o022 == 0
}

// VetOwner refuses credentials in a file that is not root's alone. One that came with a
// repository could have any secret sent anywhere.
func VetOwner(path string, info os.FileInfo, policies ...*policy.Policy) error {
	if isRoots(info) || !slices.ContainsFunc(policies, func(p *policy.Policy) bool { return len(p.Spec.Credentials) > 0 }) {
		return nil
	}
	return fmt.Errorf("%s: only root's policies may name a secret, and others can change this file (read it, then install it in /etc/seamwall/policies with mode 644)", path)
}
