package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
	"github.com/seamwall/seamwall/pkg/internal/text"
	"github.com/seamwall/seamwall/pkg/policy"
)

func policyCommand() *cli.Command {
	return &cli.Command{
		Name: "policy", Usage: "write, check and explain policies; needs no daemon", Action: noSuchCommand,
		Subcommands: []*cli.Command{
			{
				Name: "check", Usage: "say what is wrong with policy files", ArgsUsage: "FILE...",
				Flags: slices.Concat([]cli.Flag{
					&cli.StringSliceFlag{Name: "against", Usage: "say what they would have refused of `EVENTS`, as for policy learn; may be repeated"},
				}, selectionFlags(), []cli.Flag{outputFlag()}),
				Before: wantArgs(1, -1), Action: checkPolicies,
			},
			initCommand(), learnCommand(), importCommand(), presetsCommand(),
			{
				Name: "explain", Usage: "give a policy's verdict on a destination, sending nothing", ArgsUsage: "FILE DEST",
				Flags: []cli.Flag{
					&cli.StringFlag{Name: "protocol", Value: "tcp", Usage: "`PROTOCOL`: tcp or udp"},
					&cli.StringFlag{Name: "address", Usage: "the `ADDRESS` that the name resolves to", DefaultText: "a public one"},
					&cli.StringFlag{Name: "name", Usage: "the `NAME` of the policy, in a file with several"},
					outputFlag(),
				},
				Before: wantArgs(2, 2), Action: explainPolicy,
			},
			{
				Name: "schema", Usage: "print the JSON Schema of a policy", Before: wantArgs(0, 0),
				Action: func(*cli.Context) error {
					_, err := os.Stdout.Write(policy.Schema())
					return err
				},
			},
		},
	}
}

func checkPolicies(c *cli.Context) error {
	for _, flag := range selectionFlags() {
		if c.IsSet(flag.Names()[0]) && !c.IsSet("against") {
			return usagef("--%s goes with --against", flag.Names()[0])
		}
	}
	status := 0
	var valid []*policy.Policy
	for _, name := range c.Args().Slice() {
		var result struct {
			File     string           `json:"file"`
			Valid    bool             `json:"valid"`
			Policies []*policy.Policy `json:"policies,omitempty"`
			Errors   []policy.Problem `json:"errors,omitempty"`
			Warnings []policy.Problem `json:"warnings,omitempty"`
			Notes    []string         `json:"notes,omitempty"`
		}
		file, err := readPolicyFile(name, true)
		result.File, result.Valid = name, err == nil
		if invalid := (*policy.ParseError)(nil); errors.As(err, &invalid) {
			result.Errors, status = invalid.Problems, max(status, statusNo)
		} else if err != nil {
			result.Errors, status = []policy.Problem{{File: name, Message: err.Error()}}, statusNoAnswer
		} else {
			result.Policies, result.Warnings, valid = file.policies, file.warnings, append(valid, file.policies...)
			for _, p := range file.policies {
				result.Notes = append(result.Notes, uploadNotes(p)...)
			}
		}

		switch {
		case err == nil && c.IsSet("against"):
			file.printWarnings()
		case wantsJSON(c):
			if err := printJSON(result); err != nil {
				return err
			}
		case err != nil:
			printError(err)
		default:
			file.printWarnings()
			for _, note := range result.Notes {
				fmt.Fprintf(os.Stderr, "%s: note: %s\n", text.Escape(file.name), note)
			}
			for _, p := range file.policies {
				fmt.Printf("%s: policy %q is valid (%s)\n", text.Escape(file.name), p.Metadata.Name, p.Digest()[:19])
			}
		}
	}
	if status == 0 && c.IsSet("against") {
		return checkAgainst(c, valid)
	}
	return exit{status, nil}
}

func parseFlow(c *cli.Context) (flow policy.Flow, err error) {
	to, err := policy.ParseDestination(c.Args().Get(1))
	switch {
	case err != nil:
		return flow, usagef("%w", err)
	case strings.Contains(to.Name, "*") || to.Name == "" && !to.Prefix.IsSingleIP() || to.Ports.First != to.Ports.Last:
		return flow, usagef("%s is many destinations (give one name or address, and one port)", to)
	}
	flow = policy.Flow{Name: to.Name, Addr: to.Prefix.Addr(), Port: cmp.Or(to.Ports.First, 443), Protocol: policy.Protocol(strings.ToLower(c.String("protocol")))}
	if flow.Protocol != policy.TCP && flow.Protocol != policy.UDP {
		return flow, usagef("unknown protocol %q (valid: tcp, udp)", flow.Protocol)
	}
	if c.IsSet("address") {
		if flow.Addr, err = netip.ParseAddr(c.String("address")); err != nil || flow.Name == "" {
			return flow, usagef("--address takes an address, and goes with a name")
		}
	}
	return flow, nil
}

func explainPolicy(c *cli.Context) error {
	flow, err := parseFlow(c)
	if err != nil {
		return err
	}
	file, err := readPolicyFile(c.Args().First(), true)
	if err != nil {
		return err
	}
	p, err := file.pick(c.String("name"))
	if err != nil {
		return usagef("%w; choose with --name", err)
	}
	evaluator, err := policy.NewEvaluator(p, resolvconf.Read().Servers)
	if err != nil {
		return err
	}
	// A task meets the verdict on its question before the one on its connection.
	d := evaluator.Check(flow)
	if question := evaluator.CheckQuestion(flow.Name); flow.Name != "" && !question.Allowed {
		d = question
	}
	if d.Entry != nil && d.Entry.Upstream {
		d.Reason = event.ReasonGatewayOnly
	}

	result := struct {
		Destination event.Destination `json:"destination"`
		Verdict     event.Verdict     `json:"verdict"`
		Reason      event.Reason      `json:"reason"`
		Rule        string            `json:"rule,omitempty"`
		Verify      []policy.Verify   `json:"verify,omitempty"`
	}{Destination: event.Destination{Name: flow.Name, Address: flow.Addr, Port: flow.Port, Protocol: string(flow.Protocol)}, Verdict: event.Allowed, Reason: d.Reason}
	status, because := 0, d.Reason.Meaning()
	if !d.Allowed {
		if result.Verdict, status = event.Denied, statusNo; p.Spec.Mode == policy.Audit {
			result.Verdict = event.Audited
		}
	}
	if d.Entry != nil {
		result.Rule = d.Entry.String()
		because += ": " + result.Rule
	}
	if d.TLS {
		result.Verify, because = append(result.Verify, policy.VerifyTLS), because+"; the TLS server name is checked"
	}
	if d.HTTP {
		result.Verify, because = append(result.Verify, policy.VerifyHTTP), because+"; the HTTP Host is checked"
	}
	if d.Proxy {
		because += "; what is asked of the proxy is judged"
	}
	if wantsJSON(c) {
		return cmp.Or(printJSON(result), error(exit{status, nil}))
	}
	fmt.Printf("%s %s (%s): %s\n", verdictColours[result.Verdict].paint(string(result.Verdict)),
		describe.Target(&event.Event{Destination: &result.Destination}), d.Reason, because)
	return exit{status, nil}
}
