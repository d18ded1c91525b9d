package convert

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/authoring/draft"
	"github.com/seamwall/seamwall/pkg/policy"
)

// hostLines returns the entries of a list, by their lines' numbers.
func hostLines(source string) map[int]string {
	lines := map[int]string{}
	for i, line := range strings.Split(source, "\n") {
		if line, _, _ = strings.Cut(line, "#"); strings.TrimSpace(line) != "" {
			lines[i+1] = strings.Trim(strings.TrimPrefix(strings.TrimSpace(line), "- "), `"', `)
		}
	}
	return lines
}

// isHosts wants most lines to be destinations, so that one slip in a list is named as that.
func isHosts(source string) bool {
	lines, good := hostLines(source), 0
	for _, line := range lines {
		first, _, _ := strings.Cut(strings.ReplaceAll(line, "\t", " "), " ") // as in /etc/hosts
		if _, err := netip.ParseAddr(first); err == nil {
			good++
		} else if _, err := policy.ParseDestination(line); err == nil && strings.ContainsAny(line, ".:") {
			good++
		} else if strings.HasSuffix(line, ":") || strings.Contains(line, ": ") || strings.ContainsAny(line, "{}") {
			return false
		}
	}
	return good*2 >= len(lines) && good > 0
}

func fromHosts(d *draft.Draft, source string) error {
	lines := hostLines(source)
	if len(lines) == 0 {
		return errors.New("it is empty")
	} else if len(lines) > policy.MaxDestinations {
		return fmt.Errorf("it is over the limit of %d destinations", policy.MaxDestinations)
	}
	for _, number := range slices.Sorted(maps.Keys(lines)) {
		if fields := strings.Fields(lines[number]); len(fields) > 1 {
			if _, err := parsePrefixes(fields[0]); err == nil {
				return fmt.Errorf("line %d is as in /etc/hosts, and such lists mostly block their names (give one destination a line)", number)
			}
		}
		if _, err := policy.ParseDestination(lines[number]); err != nil {
			d.Flagf("line %d is left out: %v", number, err)
		} else {
			allow(d, lines[number], policy.Rule{})
		}
	}
	return nil
}

func isHardenRunner(step value) bool {
	return strings.HasPrefix(strings.ToLower(step.get("uses").text()), "step-security/harden-runner@")
}

// hardenedJobs takes a workflow, or a composite action.
func hardenedJobs(document value) map[string]value {
	found, jobs := map[string]value{}, map[string]value{"action": document.get("runs")}
	for _, name := range document.get("jobs").keys() {
		jobs[name] = document.get("jobs", name)
	}
	for name, job := range jobs {
		if i := slices.IndexFunc(job.get("steps").items(), isHardenRunner); i >= 0 {
			found[name] = job.get("steps").items()[i].get("with")
		}
	}
	return found
}

func isWorkflow(document value) bool { return len(hardenedJobs(document)) > 0 }

// fromHardenRunner makes a policy for each job, as one for all would give each the others' endpoints.
func fromHardenRunner(documents []value, _ string) (drafts []*draft.Draft, _ error) {
	for _, document := range documents {
		jobs := hardenedJobs(document)
		for _, name := range slices.Sorted(maps.Keys(jobs)) {
			d, with := &draft.Draft{Name: name}, jobs[name]
			endpoints := strings.Join(with.get("allowed-endpoints").texts(), " ")
			if strings.Contains(endpoints, "${{") {
				d.Flagf("job %s: the endpoints that an expression gives are left out", name)
				endpoints = expression.ReplaceAllString(endpoints, " ")
			}
			for endpoint := range strings.FieldsSeq(endpoints) {
				allow(d, endpoint, policy.Rule{})
			}
			if mode := with.get("egress-policy").text(); mode != "" && mode != "block" {
				d.Flagf("job %s may only audit, and this policy enforces", name)
			}
			if with.has("policy", "use-policy-store") {
				d.Flagf("job %s: what StepSecurity's policy store holds is not in the file", name)
			}
			for _, denied := range strings.Fields(strings.Join(with.get("denied-endpoints").texts(), " ")) {
				if err := deny(d, denied); err != nil {
					return nil, err
				}
			}
			drafts = append(drafts, d)
		}
	}
	return drafts, nil
}

// expression takes the word around one too, of which it may be only a part.
var expression = regexp.MustCompile(`(?s)\S*\$\{\{.*?\}\}\S*`)
