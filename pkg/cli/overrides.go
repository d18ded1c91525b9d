package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/seamwall/seamwall/pkg/internal/source/run"
	"github.com/seamwall/seamwall/pkg/policy"
)

// policyOverrides returns what the flags of run change in a policy, or nil.
func policyOverrides(c *cli.Context, opts *run.Options) (func(*policy.Spec), error) {
	rules, sockets, err := parseAllowed(c.StringSlice("allow"))
	if err != nil {
		return nil, fmt.Errorf("--allow: %w", err)
	}
	if opts.SSHAgent != "" {
		sockets = append(sockets, opts.SSHAgent)
	}
	mode := policy.Mode(strings.ToLower(c.String("mode")))
	if c.IsSet("mode") && mode != policy.Enforce && mode != policy.Audit {
		return nil, fmt.Errorf("unknown --mode %q (valid: enforce, audit)", mode)
	}
	var ttl policy.Duration
	if c.IsSet("ttl") {
		if err := ttl.UnmarshalText([]byte(c.String("ttl"))); err != nil {
			return nil, fmt.Errorf("--ttl: %w", err)
		}
	}
	if len(rules)+len(sockets) == 0 && mode == "" && ttl == 0 && !c.Bool("ask") {
		return nil, nil
	}
	return func(s *policy.Spec) {
		s.Egress.Allow, s.Sockets.Allow = append(s.Egress.Allow, rules...), append(s.Sockets.Allow, sockets...)
		s.Egress.Ask = s.Egress.Ask || c.Bool("ask")
		if s.Mode, s.TTL = cmp.Or(mode, s.Mode), cmp.Or(ttl, s.TTL); mode == policy.Audit {
			auditAll(s)
		}
	}, nil
}

// auditAll leaves nothing enforced that a policy names for one part of it.
func auditAll(s *policy.Spec) {
	for _, mode := range []*policy.Mode{&s.Handoff.Mode, &s.Handoff.Shared, &s.Sockets.Mode} {
		if *mode == policy.Enforce {
			*mode = policy.Audit
		}
	}
	for use, mode := range s.Handoff.Uses {
		if mode == policy.Enforce {
			s.Handoff.Uses[use] = policy.Audit
		}
	}
}

func isSocket(s string) bool {
	return strings.HasPrefix(s, "/") || strings.HasPrefix(s, "@") || strings.HasPrefix(s, "unix:/")
}

// parseAllowed takes lists of destinations with commas between them, and sockets one by one.
func parseAllowed(lists []string) (rules []policy.Rule, sockets []string, err error) {
	var rule policy.Rule
	for _, list := range lists {
		if isSocket(list) {
			socket, err := policy.ParseSocket(list)
			if sockets = append(sockets, socket); err != nil {
				return nil, nil, err
			}
			continue
		}
		for item := range strings.SplitSeq(list, ",") {
			to, err := policy.ParseDestination(item)
			if err != nil {
				return nil, nil, err
			}
			rule.To = append(rule.To, to)
			rules = []policy.Rule{rule}
		}
	}
	return rules, sockets, nil
}
