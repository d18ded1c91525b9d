package cli

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/internal/source/oci"
)

// mayBeEmpty has, by command, the flags for which an empty value means none. Runtimes store such calls of the hook.
var mayBeEmpty = map[string][]string{"daemon": {"config", "policy-dir", "catalogue", "group", "metrics-address", "node"}, oci.HookCommand: {"state-dir"}}

// readArguments lets flags follow a command's arguments, which the library does not. It refuses
// an empty value, as from a variable that is not set, and a second value for a flag that takes one:
// to pass over either could widen the command. What `run` and the wrapper are to start stays as it is.
func readArguments(app *cli.App, args []string) ([]string, error) {
	flags, commands, command := app.Flags, app.Commands, ""
	head, operands, values := slices.Clone(args[:1]), []string{}, map[string]string{}
	for i := 1; i < len(args); i++ {
		arg := args[i]
		next := slices.IndexFunc(commands, func(c *cli.Command) bool { return c.HasName(arg) })
		switch isFlag := len(arg) > 1 && arg[0] == '-'; {
		case (command == "run" || command == oci.WrapperCommand) && (!isFlag || arg == "--"):
			return args, nil
		case arg == "--":
			operands, i = append(operands, args[i+1:]...), len(args)
		case isFlag:
			head = append(head, arg)
			name, value, joined := strings.Cut(strings.TrimLeft(arg, "-"), "=")
			flag := valueFlag(flags, name)
			if flag == nil {
				continue
			} else if !joined {
				if i++; i == len(args) {
					return args, nil
				}
				head, value = append(head, args[i]), args[i]
			}
			if err := vetValue(command, flag, value, values); err != nil {
				return nil, err
			}
		case next >= 0:
			head, command, flags, commands = append(head, arg), commands[next].Name, commands[next].Flags, commands[next].Subcommands
		case len(commands) > 0:
			return args, nil
		default:
			operands = append(operands, arg)
		}
	}
	if len(operands) == 0 {
		return head, nil
	} else if slices.Contains(operands, "") {
		return nil, usagef("an argument of %s is empty (is a variable not set?)", command)
	}
	return slices.Concat(head, []string{"--"}, operands), nil
}

// valueFlag returns the flag with a name, unless it takes no value.
func valueFlag(flags []cli.Flag, name string) cli.Flag {
	for _, flag := range flags {
		if _, isBool := flag.(*cli.BoolFlag); !isBool && slices.Contains(flag.Names(), name) {
			return flag
		}
	}
	return nil
}

func vetValue(command string, flag cli.Flag, value string, earlier map[string]string) error {
	name := flag.Names()[0]
	if strings.TrimSpace(value) == "" && !slices.Contains(mayBeEmpty[command], name) {
		return usagef("--%s is empty (give it a value, or leave it out)", name)
	}
	_, isList := flag.(*cli.StringSliceFlag)
	if first, repeated := earlier[name]; repeated && !isList && first != value {
		return usagef("--%s takes one value, and is given both %.60q and %.60q", name, first, value)
	}
	earlier[name] = value
	return nil
}
