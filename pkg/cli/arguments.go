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
			flag := flagNamed(flags, name)
			switch {
			case flag == nil || joined:
			case !takesValue(flag):
				value = "true"
			case i+1 == len(args) || isFlagWord(flags, args[i+1]):
				return nil, usagef("--%s has no value (is a variable not set?)", name)
			default:
				i++
				head, value = append(head, args[i]), args[i]
			}
			if flag == nil { // the library says what is wrong
				continue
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

func flagNamed(flags []cli.Flag, name string) cli.Flag {
	if i := slices.IndexFunc(flags, func(flag cli.Flag) bool { return slices.Contains(flag.Names(), name) }); i >= 0 {
		return flags[i]
	}
	return nil
}

func takesValue(flag cli.Flag) bool {
	_, isBool := flag.(*cli.BoolFlag)
	return flag != nil && !isBool
}

// isFlagWord reports whether a word is one of a command's flags, or ends them. To be a value, it must follow an =.
func isFlagWord(flags []cli.Flag, word string) bool {
	name, _, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
	return word == "--" || strings.HasPrefix(word, "-") && flagNamed(flags, name) != nil
}

func vetValue(command string, flag cli.Flag, value string, earlier map[string]string) error {
	name := flag.Names()[0]
	if strings.TrimSpace(value) == "" && !slices.Contains(mayBeEmpty[command], name) {
		return usagef("--%s is empty (give it a value, or leave it out)", name)
	}
	_, isList := flag.(*cli.StringSliceFlag)
	if key, rest, _ := strings.Cut(value, "="); name == "label" { // each key takes one
		name, value, isList = name+" "+key, rest, false
	}
	if first, repeated := earlier[name]; repeated && !isList && first != value {
		return usagef("--%s takes one value, and is given both %.60q and %.60q", name, first, value)
	}
	earlier[name] = value
	return nil
}
