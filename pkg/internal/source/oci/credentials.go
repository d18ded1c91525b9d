package oci

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
)

// A container's variables are fixed before it has a task. This annotation, which is
// Seamwall's own, tells the hook what they were made from.
const gatewayAnnotation = prefix + "gateway"

const overLink = "link:"

func accessIn(annotations map[string]string) *client.Gateway {
	seed, isOverLink := strings.CutPrefix(annotations[gatewayAnnotation], overLink)
	if seed == "" {
		return nil
	}
	return &client.Gateway{Seed: seed, OverLink: isOverLink}
}

// variablesOf returns none without the daemon. Then the hook stops the container, and says why.
func variablesOf(ctx context.Context, stateDir, policyName string, access *client.Gateway) map[string]string {
	daemon, err := client.New(stateDir)
	if err != nil || access == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p, err := daemon.Policy(ctx, strings.TrimSpace(policyName))
	if err != nil {
		return nil
	}
	return gateway.Variables(p.Spec.Credentials, *access)
}

// addCredentials gives a container new tokens, if its policy has credentials.
func addCredentials(ctx context.Context, config object, stateDir string, ownStack bool) {
	annotations, access := config.child("annotations"), &client.Gateway{Seed: gateway.NewSeed(), OverLink: ownStack}
	delete(annotations, gatewayAnnotation)
	name, _ := annotations[policyAnnotation].(string)
	if variables := variablesOf(ctx, stateDir, name, access); len(variables) > 0 {
		annotations[gatewayAnnotation] = map[bool]string{true: overLink}[ownStack] + access.Seed
		setVariables(config.child("process"), variables)
	}
}

func setVariables(process object, variables map[string]string) {
	if len(variables) == 0 {
		return
	}
	var env []string
	pairs, _ := process["env"].([]any)
	for _, pair := range pairs {
		if pair, ok := pair.(string); ok {
			env = append(env, pair)
		}
	}
	process["env"] = gateway.Environ(variables, env)
}

// Precreate is for podman's stage of that name. It copies a container's config, and adds its credentials' variables.
func Precreate(ctx context.Context, in io.Reader, out io.Writer, stateDir string) error {
	config := readObject(in)
	if config == nil {
		return errors.New("standard input is not a container's config")
	}
	if annotations, _ := config["annotations"].(map[string]any); annotations[policyAnnotation] != nil {
		addCredentials(ctx, config, stateDir, false)
	}
	return json.NewEncoder(out).Encode(config)
}
