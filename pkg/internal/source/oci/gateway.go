package oci

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway/trust"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A container's variables and mounts are fixed before it has a task. This annotation,
// which is Seamwall's own, tells the hook what its tokens and its CA were made from.
const gatewayAnnotation = prefix + "gateway"

const overLink = "link:"

func accessIn(annotations map[string]string) *client.Gateway {
	seed, isOverLink := strings.CutPrefix(annotations[gatewayAnnotation], overLink)
	if seed == "" {
		return nil
	}
	return &client.Gateway{Seed: seed, OverLink: isOverLink}
}

// gatewaySpec returns a policy's if it uses the gateway. Without the daemon it returns nil; then the hook stops the container, and says why.
func gatewaySpec(ctx context.Context, stateDir, policyName string) *policy.Spec {
	daemon, err := client.New(stateDir)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p, err := daemon.Policy(ctx, strings.TrimSpace(policyName))
	if err != nil || !p.Spec.UsesGateway() {
		return nil
	}
	return &p.Spec
}

// addGateway gives a container new tokens and a new CA, if its policy uses the gateway. It takes
// the config as it was read too, and a folder that the engine removes with the container.
func (c *container) addGateway(ctx context.Context, config object, stateDir, folder string, ownStack bool) error {
	annotations, access := config.child("annotations"), &client.Gateway{Seed: gateway.NewSeed(), OverLink: ownStack}
	delete(annotations, gatewayAnnotation)
	name, _ := annotations[policyAnnotation].(string)
	spec := gatewaySpec(ctx, stateDir, name)
	if spec == nil || c.config.Root == nil || c.config.Process == nil {
		return nil
	} else if folder == "" {
		return errors.New("the container has no folder of its own, for the CA of its gateway")
	}
	folder, err := filepath.Abs(filepath.Join(folder, filepath.Base(trust.Folder)))
	if err != nil {
		return err
	}
	mounted := map[string]string{}
	for _, m := range c.config.Mounts {
		if isBind(m) {
			mounted[filepath.Clean(m.Destination)] = c.inBundle(m.Source)
		}
	}
	image := trust.Tree(c.inBundle(c.config.Root.Path))
	if err := trust.WriteForContainer(folder, image, c.config.Process.Env, mounted, gateway.AuthorityOf(access.Seed).PEM()); err != nil {
		return fmt.Errorf("write the CA of the container's gateway: %w", err)
	}
	if mounts, _ := config["mounts"].([]any); mounted[trust.Folder] == "" { // a bundle can be run again
		config["mounts"] = append(mounts, specs.Mount{Destination: trust.Folder, Type: "bind", Source: folder, Options: []string{"rbind", "ro", "nosuid", "nodev", "noexec"}})
	}
	annotations[gatewayAnnotation] = map[bool]string{true: overLink}[ownStack] + access.Seed
	setVariables(config.child("process"), spec, access)
	return nil
}

func setVariables(process object, spec *policy.Spec, access *client.Gateway) {
	if spec == nil || access == nil {
		return
	}
	var env []string
	pairs, _ := process["env"].([]any)
	for _, pair := range pairs {
		if pair, ok := pair.(string); ok {
			env = append(env, pair)
		}
	}
	process["env"] = gateway.Environ(gateway.Setup(spec, gateway.Variables(spec.Credentials, *access), trust.Folder, env), env)
}

// Precreate is for podman's stage of that name. It copies a container's config, and adds what it needs for its gateway.
func Precreate(ctx context.Context, in io.Reader, out io.Writer, stateDir string) error {
	var c container
	config := readObject(in)
	if encoded, err := json.Marshal(config); config == nil || err != nil || json.Unmarshal(encoded, &c.config) != nil {
		return errors.New("standard input is not a container's config")
	}
	if c.config.Annotations[policyAnnotation] != "" {
		var folder string
		if at := slices.IndexFunc(c.config.Mounts, func(m specs.Mount) bool { return m.Destination == "/run/.containerenv" }); at >= 0 {
			folder = filepath.Dir(c.config.Mounts[at].Source)
		}
		if err := c.addGateway(ctx, config, stateDir, folder, false); err != nil {
			return err
		}
	}
	return json.NewEncoder(out).Encode(config)
}
