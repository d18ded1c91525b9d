package oci

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/seamwall/seamwall/pkg/internal/egress/gateway"
)

// WrapperCommand is the subcommand that calls Wrap.
const WrapperCommand = "oci-runtime"

// Wrap becomes the runtime in args[0], once it has seen to it that a container
// which asks for a policy gets it. It returns only with an error.
func Wrap(ctx context.Context, args []string, stateDir string) error {
	c := parseCall(args)
	runtime, err := exec.LookPath(args[0])
	if err == nil {
		err = c.prepare(ctx, stateDir)
	}
	if err == nil {
		err = syscall.Exec(runtime, args, os.Environ())
	}
	c.log(err)
	return err
}

func (c call) prepare(ctx context.Context, stateDir string) error {
	process := flagValue(c.rest, "process", "p")
	switch {
	case c.command == "create" || c.command == "run" || c.command == "restore":
		return c.addHook(ctx, cmp.Or(flagValue(c.rest, "bundle", "b"), "."), stateDir)
	case c.command != "start" && (c.command != "exec" || process == ""):
		return nil
	}
	var made container
	state, err := exec.CommandContext(ctx, c.globals[0], append(c.globals[1:], "state", c.id())...).Output()
	if failure := (*exec.ExitError)(nil); errors.As(err, &failure) {
		err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(failure.Stderr))
	}
	if err != nil {
		return fmt.Errorf("cannot tell whether the container asks for a policy: %w", err)
	}
	if err := json.Unmarshal(state, &made.State); err != nil {
		return fmt.Errorf("read the container's state: %w", err)
	}
	if c.command == "start" { // some engines add the network only once the container is made
		return made.enforce(ctx, stateDir)
	}
	if err := readJSON(configOf(made.Bundle), &made.config); err != nil || made.config.Annotations[policyAnnotation] == "" {
		return err
	}
	return edit(process, func(process object) error {
		dropRawSockets(process)
		setVariables(process, gatewaySpec(ctx, stateDir, made.config.Annotations[policyAnnotation]), accessIn(made.config.Annotations))
		return nil
	})
}

// addHook leaves the config of a container that asks for no policy as it is.
func (c call) addHook(ctx context.Context, bundle, stateDir string) error {
	next := container{State: specs.State{Bundle: bundle, ID: c.id()}}
	if err := readJSON(configOf(bundle), &next.config); err != nil {
		return err
	}
	record, err := next.dockersRecord() // as it gives a runtime no labels
	if err != nil {
		return err
	}
	wanted := merged(record.Config.Labels, next.config.Annotations)
	if wanted[policyAnnotation], err = policyOf(wanted, stateDir); wanted[policyAnnotation] == "" || err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	hook := specs.Hook{Path: self, Args: []string{"seamwall", HookCommand, "--state-dir=" + stateDir}}
	return edit(configOf(bundle), func(config object) error {
		for key, value := range wanted {
			if strings.HasPrefix(key, prefix) && key != gatewayAnnotation {
				config.child("annotations")[key] = value
			}
		}
		// Older runtimes know only the first stage, and later ones may drop it.
		for _, stage := range []string{"prestart", "createRuntime"} {
			others, _ := config.child("hooks")[stage].([]any)
			config.child("hooks")[stage] = append(slices.DeleteFunc(others, func(other any) bool {
				known, _ := other.(map[string]any)
				return known["path"] == self
			}), hook)
		}
		if process, ok := config["process"].(map[string]any); ok {
			dropRawSockets(process)
		}
		if c.command == "restore" { // whose processes have their tokens
			return nil
		}
		return next.addGateway(ctx, config, stateDir, bundle, gateway.HasOwnStack(filepath.Base(c.globals[0])))
	})
}

// An object is JSON that keeps the fields that this release does not know.
type object map[string]any

// readObject returns nil for anything else.
func readObject(r io.Reader) (document object) {
	decoder := json.NewDecoder(io.LimitReader(r, maxConfig))
	decoder.UseNumber() // a limit can have 64 bits
	if decoder.Decode(&document) != nil {
		return nil
	}
	return document
}

func (o object) child(name string) object {
	child, ok := o[name].(map[string]any)
	if !ok {
		child = map[string]any{}
		o[name] = child
	}
	return child
}

// dropRawSockets takes away what Docker grants by default, and could carry a question to its resolver unseen.
func dropRawSockets(process object) {
	sets, _ := process["capabilities"].(map[string]any)
	for name, set := range sets {
		if names, ok := set.([]any); ok {
			sets[name] = slices.DeleteFunc(names, func(capability any) bool { return capability == "CAP_NET_RAW" })
		}
	}
}

// edit replaces a file whole, so that a failure leaves it as it was.
func edit(path string, change func(object) error) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	document := readObject(bytes.NewReader(content))
	if document == nil {
		return fmt.Errorf("%s is not a JSON object", path)
	}
	if err := change(document); err != nil {
		return err
	}
	if content, err = json.Marshal(document); err != nil {
		return err
	}
	if err := os.WriteFile(path+".seamwall", content, info.Mode().Perm()); err != nil {
		return err
	}
	return os.Rename(path+".seamwall", path)
}
