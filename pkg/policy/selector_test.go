package policy

import (
	"encoding/json"
	"flag"
	"strings"
	"testing"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"
)

func TestSelectorsMatchAsKubernetesDoes(t *testing.T) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	key, value := rapid.SampledFrom([]string{"a", "b", "x.test/c"}), rapid.SampledFrom([]string{"", "1", "2"})
	rapid.Check(t, func(t *rapid.T) {
		ours := LabelSelector{MatchLabels: rapid.MapOfN(key, value, 0, 1).Draw(t, "labels")}
		for _, operator := range rapid.SliceOfN(rapid.SampledFrom([]string{opIn, opNotIn, opExists, opAbsent}), 0, 2).Draw(t, "operators") {
			r := LabelRequirement{Key: key.Draw(t, "key"), Operator: operator}
			if strings.HasSuffix(operator, opIn) {
				r.Values = rapid.SliceOfN(value, 1, 2).Draw(t, "values")
			}
			ours.MatchExpressions = append(ours.MatchExpressions, r)
		}
		var written meta.LabelSelector
		content, _ := json.Marshal(ours)
		_ = json.Unmarshal(content, &written)
		theirs, err := meta.LabelSelectorAsSelector(&written)
		if set := rapid.MapOf(key, value).Draw(t, "set"); err != nil || theirs.Matches(labels.Set(set)) != ours.Matches(set) {
			t.Fatal(theirs, err)
		}
	})
}

func TestBadSelectors(t *testing.T) {
	for spec, want := range map[string]string{
		"selector: {}":                                                   "pods: {} for every pod",
		"selector: {pod: {}}":                                            `did you mean "pods"`,
		"selector: {pods: {team: web}}":                                  `unknown field "team"`,
		"selector: {pods: {matchLabels: {a: web-*}}}":                    "no wildcard",
		"selector: {pods: {matchLabels: {a=b: c}}}":                      "label's key",
		"priority: high":                                                 "whole number",
		"selector: {pods: {matchExpressions: [{key: a, operator: In}]}}": "needs values",
		"selector: {pods: {matchExpressions: [{key: a, operator: Exists, values: b}]}}": "takes no values",
		"selector: {pods: {matchExpressions: [{key: a}]}}":                              "an operator",
	} {
		if _, _, err := Parse("p.yaml", []byte("spec: {"+spec+"}")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", spec, err)
		}
	}
}
