package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/seamwall/seamwall/pkg/internal/yamlfile"
)

// A Selector picks pods. Each part that it has must match, and it has at least one.
type Selector struct {
	Namespaces *LabelSelector `json:"namespaces,omitempty"`
	Pods       *LabelSelector `json:"pods,omitempty"`
	Nodes      *LabelSelector `json:"nodes,omitempty"`
}

// A LabelSelector is Kubernetes's. An empty one matches everything.
type LabelSelector struct {
	MatchLabels      map[string]string  `json:"matchLabels,omitempty"`
	MatchExpressions []LabelRequirement `json:"matchExpressions,omitempty"`
}

// A LabelRequirement tests one label. Its Operator is In, NotIn, Exists or DoesNotExist.
type LabelRequirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

const opIn, opNotIn, opExists, opAbsent = "In", "NotIn", "Exists", "DoesNotExist"

// Matches reports whether labels meet every requirement, as any do for nil.
func (s *LabelSelector) Matches(labels map[string]string) bool {
	if s == nil {
		return true
	}
	for key, want := range s.MatchLabels {
		if value, found := labels[key]; !found || value != want {
			return false
		}
	}
	return !slices.ContainsFunc(s.MatchExpressions, func(r LabelRequirement) bool {
		value, found := labels[r.Key]
		if r.Operator == opIn || r.Operator == opNotIn {
			found = found && slices.Contains(r.Values, value)
		}
		return found != (r.Operator == opIn || r.Operator == opExists)
	})
}

func parsePriority(s string) (int32, error) {
	priority, err := strconv.ParseInt(s, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("priority %s is not a whole number of up to nine digits", quote(s))
	}
	return int32(priority), nil
}

func (d *decoder) selector(n *yaml.Node) *Selector {
	s, before := new(Selector), len(d.Errors)
	d.Fields(n, yamlfile.Fields{
		"namespaces": func(n *yaml.Node) { s.Namespaces = d.labelSelector(n) },
		"pods":       func(n *yaml.Node) { s.Pods = d.labelSelector(n) },
		"nodes":      func(n *yaml.Node) { s.Nodes = d.labelSelector(n) },
	})
	// An API server may have dropped a misspelt part, and every pod is the wrong guess then.
	if *s == (Selector{}) && len(d.Errors) == before {
		d.Failf(n, "the selector has no namespaces, pods or nodes (write pods: {} for every pod)")
	}
	return s
}

var (
	labelKeySyntax   = regexp.MustCompile(`^([a-z0-9][a-z0-9.-]*/)?[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$`)
	labelValueSyntax = regexp.MustCompile(`^([A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?)?$`)
)

func parseLabelKey(s string) (string, error) {
	if !labelKeySyntax.MatchString(s) {
		return "", fmt.Errorf("%s cannot be a label's key (write it like team or example.com/team)", quote(s))
	}
	return s, nil
}

func parseLabelValue(s string) (string, error) {
	if len(s) > 63 || !labelValueSyntax.MatchString(s) {
		return "", fmt.Errorf("%s cannot be a label's value (use up to 63 letters, digits, dots, hyphens and underscores, with no wildcard)", quote(s))
	}
	return s, nil
}

func (d *decoder) labelSelector(n *yaml.Node) *LabelSelector {
	s := new(LabelSelector)
	d.Fields(n, yamlfile.Fields{
		"matchLabels": func(n *yaml.Node) {
			labels := map[string]string{}
			d.Pairs(n, func(key, value *yaml.Node) {
				name, _ := yamlfile.Scalar(d, key, parseLabelKey)
				labels[name], _ = yamlfile.Scalar(d, value, parseLabelValue)
			})
			if len(labels) > 0 {
				s.MatchLabels = labels
			}
		},
		"matchExpressions": func(n *yaml.Node) {
			for _, item := range yamlfile.Items(n) {
				s.MatchExpressions = append(s.MatchExpressions, d.requirement(item))
			}
		},
	})
	return s
}

func (d *decoder) requirement(n *yaml.Node) (r LabelRequirement) {
	before := len(d.Errors)
	d.Fields(n, yamlfile.Fields{
		"key":      yamlfile.Into(d, &r.Key, parseLabelKey),
		"operator": yamlfile.Into(d, &r.Operator, yamlfile.OneOf("operator", opIn, opNotIn, opExists, opAbsent)),
		"values": func(n *yaml.Node) {
			for _, item := range yamlfile.Items(n) {
				value, _ := yamlfile.Scalar(d, item, parseLabelValue)
				r.Values = append(r.Values, value)
			}
		},
	})
	switch takesValues := r.Operator == opIn || r.Operator == opNotIn; {
	case len(d.Errors) > before:
	case r.Key == "" || r.Operator == "":
		d.Failf(n, "the expression needs a key and an operator")
	case takesValues && len(r.Values) == 0:
		d.Failf(n, "%s needs values", r.Operator)
	case !takesValues && len(r.Values) > 0:
		d.Failf(n, "%s takes no values (remove them, or use In or NotIn)", r.Operator)
	}
	return r
}
