package watch

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

// No meaning is in a style alone. The library leaves out those that a terminal lacks, and colours under NO_COLOR.
var (
	bold, faint, reverse = ansi.Style{}.Bold(), ansi.Style{}.Faint(), ansi.Style{}.Reverse(true)
	red, green, yellow   = ansi.Style{}.ForegroundColor(ansi.Red), ansi.Style{}.ForegroundColor(ansi.Green), ansi.Style{}.ForegroundColor(ansi.Yellow)
	tones                = [groups]ansi.Style{yellow.Bold(), yellow.Bold(), red.Bold(), bold}
)

// frameRows are the title, the rule, two for the status, and the keys.
const frameRows = 5

func (m *model) listRows() int {
	switch {
	case m.isZoomed:
		return 0
	case m.Files != nil:
		return min(len(m.items)+1, (m.height-frameRows)/3)
	}
	return (m.height - frameRows) * 2 / 3
}

func (m *model) detailRows() int { return m.height - frameRows - m.listRows() }

func (m *model) View() tea.View {
	v := tea.View{AltScreen: true}
	if m.width < 40 || m.height < 16 {
		v.SetContent("This needs 40 columns and 16 rows.")
		return v
	}
	title := bold.Styled("Seamwall")
	if m.fault != nil {
		title += red.Styled("  waiting for the daemon: " + text.Escape(m.fault.Error()))
	}
	status := m.status
	if m.pending != nil {
		status = m.pending.confirm + " Press y if so."
	}
	rule, details := m.details()
	lines := slices.Concat([]string{title}, fit(m.list(), m.listRows()), []string{faint.Styled(rule)}, fit(details, m.detailRows()), fit(m.statusLines(status), 2), []string{m.keys()})
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, m.width, "…")
	}
	v.SetContent(strings.Join(lines, "\n"))
	return v
}

// statusLines keeps the end of a long one, which says what to do.
func (m *model) statusLines(status string) []string {
	lines := strings.Split(ansi.Wrap(status, m.width, ""), "\n")
	if len(lines) > 2 {
		lines = []string{lines[0], ansi.TruncateLeft(status, ansi.StringWidth(status)-m.width+2, "…")}
	}
	for i := range lines {
		lines[i] = bold.Styled(lines[i])
	}
	return lines
}

func fit(lines []string, rows int) []string {
	return append(lines[:min(len(lines), rows):min(len(lines), rows)], make([]string, max(rows-len(lines), 0))...)
}

// list gives each group a fair share of the rows, so that a flood in one hides no other.
func (m *model) list() (lines []string) {
	var members [groups][]item
	for _, i := range m.items {
		members[i.group] = append(members[i.group], i)
	}
	shown := []group{questions, files, refusals, tasks}
	if m.Files != nil {
		shown = []group{files}
	}
	var rows [groups]int
	for left, gave := m.listRows()-len(shown), true; gave; {
		gave = false
		for _, g := range shown {
			if left > 0 && rows[g] < len(members[g]) {
				rows[g], left, gave = rows[g]+1, left-1, true
			}
		}
	}
	for _, g := range shown {
		if len(members[g]) == 0 {
			lines = append(lines, faint.Styled(headings[g]+": none"))
			continue
		}
		lines = append(lines, tones[g].Styled(fmt.Sprintf("%s: %d", headings[g], len(members[g]))))
		at := slices.IndexFunc(members[g], func(i item) bool { return i.key == m.selected.key })
		first := max(min(at-rows[g]/2, len(members[g])-rows[g]), 0)
		for n, i := range members[g][first : first+rows[g]] {
			line := i.line
			if m.dealt[i.key] {
				line = "done: " + line
			}
			if first+n == at {
				lines = append(lines, reverse.Styled("> "+line))
			} else {
				lines = append(lines, "  "+line)
			}
		}
	}
	return lines
}

// wrapped holds the rows of a file's change, of which there can be very many.
type wrapped struct {
	key   string
	width int
	rows  []string
}

// wrap cuts nothing off, since a command could hide past the edge. Rows that go on with a line begin with a mark of their own.
func (m *model) wrap(lines []string) (rows []string) {
	for _, line := range lines {
		style := map[string]ansi.Style{"+": green, "-": red}[line[:min(len(line), 1)]]
		for i, row := range strings.Split(ansi.Hardwrap(line, m.width-2, true), "\n") {
			if i > 0 {
				row = "↳ " + row
			}
			rows = append(rows, style.Styled(row))
		}
	}
	return rows
}

func (m *model) details() (rule string, rows []string) {
	note := ""
	switch {
	case m.selected.key == "":
		rows = []string{"Choose a line with ↓ or Tab. A question is chosen for you as it comes."}
	case m.isGone && !m.isDealt:
		note, rows = "this has gone, or changed", m.wrap(m.selected.details)
	default:
		if m.wrapped.key != m.selected.key || m.wrapped.width != m.width || len(m.wrapped.rows) < len(m.change) {
			m.wrapped = wrapped{m.selected.key, m.width, m.wrap(m.change)}
		}
		head := m.wrap(m.selected.details)
		total := len(head) + len(m.wrapped.rows)
		m.scroll = max(min(m.scroll, total-m.detailRows()), 0)
		below := m.wrapped.rows[max(m.scroll-len(head), 0):]
		rows = slices.Concat(head[min(m.scroll, len(head)):], below[:min(len(below), m.detailRows())])
		if more := total - m.scroll - m.detailRows(); more > 0 {
			note = text.Count(more, "more line") + ": Space, or Enter for the whole screen"
		}
	}
	if note != "" {
		note = " " + note + " "
	}
	return "──" + note + strings.Repeat("─", max(m.width-2-ansi.StringWidth(note), 0)), rows
}

func (m *model) keys() string {
	var keys []string
	for _, a := range m.actions() {
		keys = append(keys, bold.Styled(a.key)+" "+a.label)
	}
	if m.Files != nil {
		keys = append(keys, bold.Styled("l")+" leave")
	}
	return strings.Join(append(keys, bold.Styled("↑↓")+cmp.Or(map[bool]string{true: " scroll"}[m.isZoomed], " move"), bold.Styled("q")+" quit"), "  ")
}
