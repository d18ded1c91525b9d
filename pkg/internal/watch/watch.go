// Package watch is the full-screen view of tasks, refusals, questions and what awaits review.
//
// The selection is an item, and never a position. When that item goes, nothing takes its place until the person moves.
package watch

import (
	"context"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// Options say what to show.
type Options struct {
	Client *client.Client
	Query  client.ReviewQuery
	// Files, unless it is nil, is all that is shown. The view ends once each has been dealt with or left.
	Files []client.File
	Near  func(path string) string // as it is shown, escaped
	Save  func(t *client.Task, destination string) (file string, err error)
}

const (
	tickEvery = 100 * time.Millisecond
	// settling is for an item that an action has moved on to, so that a key which is pressed twice does not act on that too.
	settling = 400 * time.Millisecond
)

type model struct {
	Options
	ctx  context.Context
	feed *feed

	items []item
	fault error

	selected  item // its key is "" for none
	isGone    bool
	place     int // that it had last
	isDealt   bool
	settledAt time.Time
	change    []string // of the selected file; nil until it has come
	dealt     map[string]bool

	pending  *action // that waits for a yes
	isBusy   bool
	status   string
	outcomes []string

	width, height int
	isZoomed      bool
	scroll        int
	wrapped       wrapped
}

type (
	tick      struct{}
	changeFor struct {
		key   string
		lines []string
	}
	acted struct {
		key, outcome string
		err          error
	}
)

// Run returns what was done, escaped, once the person has left the view.
func Run(ctx context.Context, o Options) (outcomes []string, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	m := &model{Options: o, ctx: ctx, feed: &feed{Options: o, files: o.Files, again: make(chan struct{}, 1)}, dealt: map[string]bool{}}
	if o.Files == nil {
		m.feed.start(ctx)
	}
	_, err = tea.NewProgram(m, tea.WithContext(ctx)).Run()
	return m.outcomes, err
}

func (m *model) Init() tea.Cmd { return func() tea.Msg { return tick{} } }

func (m *model) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	switch message := message.(type) {
	case tea.WindowSizeMsg:
		m.width, m.height = message.Width, message.Height
	case tick:
		return m, tea.Batch(m.refresh(), tea.Tick(tickEvery, func(time.Time) tea.Msg { return tick{} }))
	case changeFor:
		if message.key == m.selected.key {
			m.change = message.lines
		}
	case acted:
		return m, m.finish(message)
	case tea.KeyPressMsg:
		return m, m.press(message.String())
	}
	return m, nil
}

func (m *model) refresh() tea.Cmd {
	if m.Files == nil || m.items == nil {
		m.items, m.fault = m.feed.items()
	}
	at := slices.IndexFunc(m.items, func(i item) bool { return i.key == m.selected.key })
	if m.isGone = at < 0; at >= 0 {
		m.selected, m.place = m.items[at], at
	} else {
		m.pending = nil
	}
	if m.selected.key != "" && !m.isDealt {
		return nil
	}
	// Nothing is chosen, or the person is done with it, so the next that waits for an answer comes up.
	next := slices.IndexFunc(m.items, func(i item) bool {
		return !m.dealt[i.key] && (i.group == questions || m.Files != nil && m.selected.key == "")
	})
	if next < 0 {
		return nil
	}
	return m.choose(next, m.isDealt)
}

func (m *model) choose(at int, mustSettle bool) tea.Cmd {
	if at < 0 || at >= len(m.items) || m.items[at].key == m.selected.key {
		return nil
	}
	m.selected, m.place, m.isGone, m.isDealt, m.change, m.scroll, m.settledAt = m.items[at], at, false, false, nil, 0, time.Time{}
	if strings.HasPrefix(m.status, notDone) { // which was of another
		m.status = ""
	}
	if mustSettle {
		m.settledAt = time.Now().Add(settling)
	}
	i := m.selected
	if i.file == nil || i.file.Files > 0 || i.file.Link != "" || i.file.Digest == "" {
		m.change = []string{}
		return nil
	}
	return func() tea.Msg { return changeFor{i.key, m.linesOf(m.ctx, i.file)} }
}

const notDone = "Not done: "

func (m *model) finish(a acted) tea.Cmd {
	if m.isBusy = false; a.err != nil {
		m.status = notDone + text.Escape(a.err.Error())
		return nil
	}
	m.status, m.outcomes = a.outcome, append(m.outcomes, a.outcome)
	select {
	case m.feed.again <- struct{}{}:
	default:
	}
	if a.key != m.selected.key {
		return nil
	}
	m.isDealt, m.dealt[a.key] = true, m.selected.group <= files
	return m.goOn()
}

// goOn is for a list of files alone.
func (m *model) goOn() tea.Cmd {
	switch {
	case m.Files == nil:
		return nil
	case m.place+1 == len(m.items):
		return tea.Quit
	}
	return m.choose(m.place+1, true)
}

func (m *model) actions() []action {
	if m.isGone || m.selected.key == "" || m.dealt[m.selected.key] && m.Files != nil {
		return nil
	}
	return m.actionsFor(m.selected)
}

func (m *model) press(key string) tea.Cmd {
	if pending := m.pending; pending != nil && key != "ctrl+c" {
		if m.pending, m.status = nil, "Nothing was done."; key == "y" {
			return m.perform(*pending)
		}
		return nil
	}
	page := max(m.detailRows()-1, 1)
	switch key {
	case "q", "ctrl+c":
		return tea.Quit
	case "ctrl+z":
		return tea.Suspend
	case "enter", "esc":
		m.isZoomed, m.scroll = key == "enter" && !m.isZoomed && m.selected.key != "", 0
	case "pgdown", "space":
		m.scroll += page
	case "pgup", "b":
		m.scroll = max(m.scroll-page, 0)
	case "down", "j":
		return m.move(1)
	case "up", "k":
		return m.move(-1)
	case "tab":
		next := slices.IndexFunc(m.items, func(i item) bool { return m.selected.key == "" || i.group > m.selected.group })
		return m.choose(max(next, 0), false)
	case "l":
		return m.goOn()
	default:
		return m.act(key)
	}
	return nil
}

func (m *model) move(by int) tea.Cmd {
	switch {
	case m.isZoomed:
		m.scroll = max(m.scroll+by, 0)
		return nil
	case m.selected.key == "":
		return m.choose(0, false)
	case m.isGone: // its place is now that of the one after it
		return m.choose(max(min(m.place+min(by, 0), len(m.items)-1), 0), false)
	}
	return m.choose(m.place+by, false)
}

func (m *model) act(key string) tea.Cmd {
	actions := m.actions()
	at := slices.IndexFunc(actions, func(a action) bool { return a.key == key })
	switch {
	case m.isGone && m.selected.key != "":
		m.status = "Nothing was done, since that is no longer as it was shown."
	case at < 0 || m.isBusy:
	case m.change == nil || time.Now().Before(m.settledAt):
		m.status = "Nothing was done, since this has only just come up. Press again."
	case actions[at].confirm != "":
		m.pending = &actions[at]
	default:
		return m.perform(actions[at])
	}
	return nil
}

func (m *model) perform(a action) tea.Cmd {
	key := m.selected.key
	m.isBusy, m.status = true, "Waiting for the daemon…"
	return func() tea.Msg {
		ctx, cancel := context.WithTimeout(m.ctx, 5*time.Minute) // a folder's approval reads all of it
		defer cancel()
		outcome, err := a.do(ctx)
		return acted{key, outcome, err}
	}
}
