package api

import (
	"net/http"
	"slices"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/handoff"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

func (a *Server) file(r *http.Request) (any, error) {
	if digest := r.FormValue("digest"); digest != "" {
		return a.Files.Vet(callerOf(r).user, r.FormValue("path"), digest)
	}
	return a.Files.Explain(callerOf(r).user, r.FormValue("path"))
}

func (a *Server) review(r *http.Request) (any, error) {
	q := client.ReviewQuery{Path: r.FormValue("path"), Task: r.FormValue("task")}
	if err := flags(r, map[string]*bool{"diff": &q.Diff, "urgent": &q.Urgent}); err != nil {
		return nil, err
	}
	return a.Files.Review(r.Context(), callerOf(r).user, q)
}

func (a *Server) logChange(r *http.Request, reason event.Reason, file *client.File) {
	var keys []string
	for _, entry := range file.Entries[:min(len(file.Entries), 16)] {
		keys = append(keys, entry.Key)
	}
	var detail string
	if file.Files > 0 {
		detail = "in this folder, " + text.Count(file.Files, "file")
	}
	a.Log.Append(event.Event{
		Kind: event.KindAdmin, Reason: reason, Count: 1, Detail: detail, Task: file.Task, Actor: callerOf(r).Actor,
		File: &event.File{Path: file.Path, Digest: file.Digest, Keys: event.NewKeys(slices.Compact(keys)...)},
	})
}

func (a *Server) approve(r *http.Request) (any, error) {
	approval := handoff.Approval{
		Path: r.FormValue("path"), Digest: r.FormValue("digest"),
		Approved: func(file *client.File) { a.logChange(r, event.ReasonApproved, file) },
	}
	if err := flags(r, map[string]*bool{"all": &approval.All}); err != nil {
		return nil, err
	}
	return a.Files.Approve(r.Context(), callerOf(r).user, approval)
}

func (a *Server) revert(r *http.Request) (any, error) {
	file, err := a.Files.Revert(callerOf(r).user, r.FormValue("path"))
	if file != nil && file.Reverted {
		a.logChange(r, event.ReasonReverted, file)
	}
	return file, err
}

func (a *Server) marks(r *http.Request) (any, error) {
	var q client.MarkQuery
	if err := decode(r, &q); err != nil {
		return nil, err
	}
	return a.Files.Marks(callerOf(r).user, q.Paths)
}

func (a *Server) restoreMarks(r *http.Request) (any, error) {
	var restoration client.Restoration
	if err := decode(r, &restoration, "task"); err != nil {
		return nil, err
	}
	task, err := a.Files.Restore(callerOf(r).user, restoration)
	if err == nil && !restoration.AreDrafts {
		a.Log.Append(event.Event{
			Kind: event.KindAdmin, Reason: event.ReasonRestored, Count: uint64(len(restoration.Files)), Task: task, Actor: callerOf(r).Actor,
			File: &event.File{Path: text.Clip(restoration.Folder, event.MaxPath)}, Detail: "from the snapshot of task " + text.Clip(restoration.Task, 100),
		})
	}
	return struct{}{}, err
}
