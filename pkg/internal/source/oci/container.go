// Package oci makes tasks of the containers that ask for a policy: as a
// runtime's hook, and as a wrapper around a runtime whose engine takes no hooks.
package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// The annotations that a container can have.
const (
	prefix           = "seamwall.dev/"
	policyAnnotation = prefix + "policy"
	taskAnnotation   = prefix + "task"
	labelAnnotation  = prefix + "label." // and a key
)

// maxConfig is far above what any engine writes.
const maxConfig = 16 << 20

func readJSON(path string, into any) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := json.NewDecoder(io.LimitReader(f, maxConfig)).Decode(into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// A container is one that a runtime is making.
type container struct {
	specs.State
	config specs.Spec
}

func configOf(bundle string) string { return filepath.Join(bundle, "config.json") }

// inBundle resolves a path of the config's.
func (c *container) inBundle(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.Bundle, path)
}

// asks reports whether annotations or labels ask for Seamwall. A slip in a key
// is an error, or the container would run unenforced.
func asks(annotations map[string]string) (bool, error) {
	valid := []string{policyAnnotation, taskAnnotation}
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if strings.HasPrefix(strings.ToLower(strings.TrimSpace(key)), prefix) && !slices.Contains(valid, key) && key != gatewayAnnotation && (!strings.HasPrefix(key, labelAnnotation) || key == labelAnnotation) {
			return true, fmt.Errorf("unknown key %.100q (%s)", key, text.Suggest(key, valid))
		}
	}
	name, asked := annotations[policyAnnotation]
	_, named := annotations[taskAnnotation]
	if (asked || named) && strings.TrimSpace(name) == "" {
		return true, errors.New(policyAnnotation + " needs the name of a policy in the daemon's --policy-dir")
	}
	return asked, nil
}

// policyOf names a container's policy, or returns "" to leave it alone.
func policyOf(annotations map[string]string, stateDir string) (string, error) {
	if asked, err := asks(annotations); asked || err != nil {
		return strings.TrimSpace(annotations[policyAnnotation]), err
	}
	l, err := layout.New(stateDir)
	if err != nil || annotations["io.kubernetes.pod.uid"]+annotations["io.kubernetes.cri.sandbox-id"] != "" { // a pod is one task
		return "", err
	}
	name, err := os.ReadFile(l.DefaultPolicy())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) { // the second is for a user's own container
		return "", nil
	}
	return string(name), err
}

var (
	engineID = regexp.MustCompile(`^[0-9a-f]{64}$`)
	notInID  = regexp.MustCompile(`^[^A-Za-z0-9]+|[^A-Za-z0-9._-]`)
)

// taskID is by default the container's, as its engine lists it.
func (c *container) taskID() string {
	if id := strings.TrimSpace(c.config.Annotations[taskAnnotation]); id != "" {
		return id
	}
	if engineID.MatchString(c.ID) {
		return c.ID[:12]
	}
	return notInID.ReplaceAllString(c.ID[:min(len(c.ID), 128)], "x")
}

func (c *container) taskLabels() map[string]string {
	labels := map[string]string{}
	for annotation, value := range c.config.Annotations {
		if key, is := strings.CutPrefix(annotation, labelAnnotation); is {
			labels[key] = value
		}
	}
	labels[state.LabelContainer] = c.ID
	return labels
}

func (c *container) attachSpec() client.AttachSpec {
	known := &client.Container{Gateway: accessIn(c.config.Annotations)}
	known.Resolvers, known.Search = c.resolvers()
	if p := c.config.Process; p != nil && p.Capabilities != nil {
		for _, name := range slices.Concat(p.Capabilities.Bounding, p.Capabilities.Permitted, p.Capabilities.Effective, p.Capabilities.Ambient) {
			known.Capabilities = append(known.Capabilities, strings.ToUpper(name))
		}
		known.Capabilities = slices.Compact(slices.Sorted(slices.Values(known.Capabilities)))
	}
	if c.config.Linux != nil {
		known.NewNetwork = slices.Contains(c.config.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace})
	}
	return client.AttachSpec{
		Labels: c.taskLabels(), PID: int32(c.Pid), Writable: c.writable(), Container: known,
	}
}

func isBind(m specs.Mount) bool {
	return m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind")
}

// isReadOnly goes by the last option that says, as mount does.
func isReadOnly(m specs.Mount) bool {
	for _, option := range slices.Backward(m.Options) {
		if option == "ro" || option == "rro" || option == "rw" || option == "rrw" {
			return strings.HasSuffix(option, "ro")
		}
	}
	return false
}

// writable lists the host's folders that are mounted for writing.
func (c *container) writable() (folders []string) {
	for _, m := range c.config.Mounts {
		top, _, _ := strings.Cut(strings.TrimPrefix(filepath.Clean(m.Destination), "/"), "/")
		if !isBind(m) || isReadOnly(m) || top == "dev" || top == "proc" || top == "sys" {
			continue
		}
		folder, err := filepath.EvalSymlinks(c.inBundle(m.Source))
		if info, absent := os.Stat(folder); err == nil && absent == nil && info.IsDir() {
			folders = append(folders, folder)
		}
	}
	return folders
}
