package oci

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// A call is a command line of runc's, or of a runtime that follows it.
type call struct {
	globals []string // the runtime, and its flags before the command
	command string
	rest    []string
}

var commands = []string{
	"checkpoint", "create", "delete", "events", "exec", "features", "kill", "list", "pause", "ps", "restore", "resume", "run", "spec", "start", "state", "update",
}

func parseCall(args []string) call {
	for i := 1; i < len(args); i++ {
		if name := strings.TrimLeft(args[i], "-"); name != args[i] && slices.Contains([]string{"root", "log", "log-format", "criu"}, name) {
			i++
		} else if slices.Contains(commands, args[i]) {
			return call{args[:i:i], args[i], args[i+1:]}
		}
	}
	return call{globals: args}
}

// flagValue returns the last value of a flag that has one of the names.
func flagValue(args []string, names ...string) (value string) {
	for i, arg := range args {
		name, inline, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		switch {
		case !strings.HasPrefix(arg, "-") || !slices.Contains(names, name):
		case hasValue:
			value = inline
		case i+1 < len(args):
			value = args[i+1]
		}
	}
	return value
}

// id returns the container's, where an engine puts it.
func (c call) id() string {
	if len(c.rest) == 0 {
		return ""
	}
	return c.rest[len(c.rest)-1]
}

// log leaves an error where the engine looks for the runtime's.
func (c call) log(failure error) {
	path, line := flagValue(c.globals, "log"), []byte(fmt.Sprintf("level=error msg=%q", "seamwall: "+failure.Error()))
	if flagValue(c.globals, "log-format") == "json" {
		line, _ = json.Marshal(map[string]any{"level": "error", "msg": "seamwall: " + failure.Error(), "time": time.Now()}) // it cannot fail
	}
	if f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err == nil {
		_, _ = f.Write(append(line, '\n')) // the caller prints it too
		_ = f.Close()
	}
}
