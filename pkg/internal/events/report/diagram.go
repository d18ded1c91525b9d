package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/seamwall/seamwall/pkg/event"
)

// The diagram's layout, in pixels.
const (
	maxBoxes  = 12 // in a column
	boxHeight = 44
	boxPitch  = 56
	letter    = 8 // a little over the width of one
)

type column struct{ x, width int }

var taskColumn, fileColumn, consumerColumn = column{1, 160}, column{230, 450}, column{779, 200}

// A diagram has a task on the left, the files that it wrote in the middle, and their consumers on the right.
type diagram struct {
	Height  int
	Boxes   []box
	Arrows  []arrow
	Omitted int // rows
}

type box struct {
	X, Y, Width int
	Text, Note  string
	Whole       string // what Text is short for
	Class       string
}

type arrow struct {
	Path  string
	Class event.Verdict // empty for a write
}

func draw(task string, rows []*row) (d diagram) {
	var files, consumers []string
	var drawn []*row
	for _, r := range rows {
		if !slices.Contains(files, r.Target) && len(files) == maxBoxes || !slices.Contains(consumers, r.Program) && len(consumers) == maxBoxes {
			d.Omitted++
			continue
		}
		if drawn = append(drawn, r); !slices.Contains(files, r.Target) {
			files = append(files, r.Target)
		}
		if !slices.Contains(consumers, r.Program) {
			consumers = append(consumers, r.Program)
		}
	}
	d.Height = max(len(files), len(consumers)) * boxPitch
	writer := d.place(taskColumn, 0, 1, task, "task", "task")
	boxes := map[column]map[string]box{fileColumn: {}, consumerColumn: {}}
	for i, program := range consumers {
		boxes[consumerColumn][program] = d.place(consumerColumn, i, len(consumers), cmp.Or(program, "unknown"), "consumer", "")
	}
	for _, r := range drawn {
		file, placed := boxes[fileColumn][r.Target]
		if !placed {
			note := r.Why + ", " + verdictText(r.Verdict)
			if r.Keys != "" {
				note += ": " + r.Keys
			}
			file = d.place(fileColumn, slices.Index(files, r.Target), len(files), r.Target, note, string(r.Verdict))
			boxes[fileColumn][r.Target] = file
			d.join(writer, file, "")
		}
		d.join(file, boxes[consumerColumn][r.Program], r.Verdict)
	}
	return d
}

// place adds the box that is at i of so many in its column.
func (d *diagram) place(c column, i, of int, whole, note, class string) box {
	b := box{X: c.x, Y: (2*i+1)*d.Height/(2*of) - boxHeight/2, Width: c.width, Text: whole, Whole: whole, Note: note, Class: class}
	// A path's end says most.
	if letters, room := []rune(whole), (c.width-20)/letter; len(letters) > room {
		b.Text = "…" + string(letters[len(letters)-room+1:])
	}
	d.Boxes = append(d.Boxes, b)
	return b
}

func (d *diagram) join(from, to box, class event.Verdict) {
	x1, y1, x2, y2 := from.X+from.Width, from.Y+boxHeight/2, to.X-2, to.Y+boxHeight/2
	d.Arrows = append(d.Arrows, arrow{fmt.Sprintf("M%d %dC%d %d %d %d %d %d", x1, y1, (x1+x2)/2, y1, (x1+x2)/2-8, y2, x2, y2), class})
}
