package oci

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/seamwall/seamwall/pkg/client"
)

// HookCommand is the subcommand that calls Hook.
const HookCommand = "oci-hook"

// patience bounds how long a container waits for a daemon that is stuck.
const patience = time.Minute

// Hook reads a container's state, as a runtime gives it to a hook. If the
// container asks for a policy, or a baseline has a default, it returns nil only once that is enforced. For
// any other, it does not even look for the daemon.
func Hook(ctx context.Context, state io.Reader, stateDir string) error {
	var c container
	if err := json.NewDecoder(io.LimitReader(state, maxConfig)).Decode(&c.State); err != nil {
		return fmt.Errorf("read the container's state, which a runtime gives on standard input: %w", err)
	}
	if c.Status == specs.StateStopped {
		return nil
	}
	return c.enforce(ctx, stateDir)
}

func (c *container) enforce(ctx context.Context, stateDir string) error {
	// Not every runtime repeats the annotations in the state.
	if name, err := policyOf(c.Annotations, stateDir); name == "" && err == nil && len(c.Annotations) > 0 {
		return nil
	}
	if err := readJSON(configOf(c.Bundle), &c.config); err != nil {
		return fmt.Errorf("cannot tell whether the container asks for a policy: %w", err)
	}
	name, err := policyOf(c.config.Annotations, stateDir)
	if name == "" || err != nil {
		return err
	}
	record, err := c.dockersRecord()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	spec := c.attachSpec()
	spec.PolicyName, spec.Container.Labels = name, merged(record.Config.Labels, c.config.Annotations)
	daemon, err := client.New(stateDir)
	if err == nil {
		_, err = daemon.Attach(ctx, c.taskID(), spec)
	}
	if err != nil {
		return fmt.Errorf("the container asks for policy %.100q, which cannot be enforced: %w", spec.PolicyName, err)
	}
	return nil
}
