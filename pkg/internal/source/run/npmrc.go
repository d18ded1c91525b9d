package run

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

var (
	registryKey  = regexp.MustCompile(`^(@[^\s:]+:)?registry$`)
	onlyVariable = regexp.MustCompile(`^\$\{\w+\??\}$`)
)

// showRegistries covers the user's .npmrc, which is hidden for its tokens, with one that has its registries and the
// settings that only name a variable. Without a scope's registry, npm would ask the public one for private packages.
func (p *Plan) showRegistries() error {
	npmrc := locate(p.launch.User.Home, ".npmrc")
	content, _ := text.Decode(p.readAsUser(npmrc)) // npm finds no setting in anything else
	var kept strings.Builder
	for line := range strings.Lines(content) {
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.Trim(strings.TrimSpace(value), `"'`)
		if registry, err := url.Parse(value); err == nil && registryKey.MatchString(key) && registry.Host != "" {
			registry.User, registry.RawQuery = nil, ""
			fmt.Fprintf(&kept, "%s=%s\n", key, registry)
		} else if onlyVariable.MatchString(value) {
			fmt.Fprintf(&kept, "%s=%s\n", key, value)
		}
	}
	if kept.Len() == 0 {
		return nil
	}
	folder, err := p.scratch()
	if err != nil {
		return err
	}
	file := filepath.Join(folder, "npmrc")
	if p.sandbox.shown[npmrc] = file; os.WriteFile(file, []byte(kept.String()), 0o600) != nil {
		return fmt.Errorf("%s has no room for your npm registries", folder)
	}
	return os.Chown(file, p.launch.User.UID, -1)
}
