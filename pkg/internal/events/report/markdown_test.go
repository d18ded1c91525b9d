package report

import (
	"regexp"
	"strings"
	"testing"

	"github.com/seamwall/seamwall/pkg/event"
)

func TestMarkdownKeepsATasksTextInCodeSpans(t *testing.T) {
	const hostile = "`` | EVIL\n# EVIL <img src=EVIL> [EVIL](x) @EVIL ##[error]EVIL \\"
	task, page := &event.Task{ID: hostile, Policy: hostile, Labels: map[string]string{hostile: hostile}}, New()
	for _, e := range []event.Event{
		{Kind: event.KindEgress, Verdict: event.Audited, Destination: &event.Destination{Name: hostile}, Process: &event.Process{Exe: hostile}, Detail: hostile},
		{Kind: event.KindHandoff, Verdict: hostile, File: &event.File{Path: hostile, Use: hostile}},
		{Kind: event.KindGap, Reason: hostile, Detail: hostile},
	} {
		e.Task, e.Node, e.Count = task, hostile, 1
		page.Add(&e)
	}
	var out strings.Builder
	if err := page.WriteMarkdown(&out); err != nil {
		t.Fatal(err)
	}
	outside := regexp.MustCompile("`[^`|<\n]+`").ReplaceAllString(out.String(), "")
	if strings.ContainsAny(outside, "`<@[") || strings.Contains(outside, "EVIL") || strings.Count(out.String(), "### ") != 4 {
		t.Errorf("got\n%s", out.String())
	}
}
