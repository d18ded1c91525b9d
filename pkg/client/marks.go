package client

import (
	"context"
	"fmt"
	"net/http"
)

// MaxMarks is how many files one call of Marks or RestoreMarks takes.
const MaxMarks = 256

// A Mark says which task wrote a file last. It is zero for a file of the host's, and for one that is not the caller's.
type Mark struct {
	Task string `json:"task,omitempty"`        // even if the file has been approved since
	Mark uint64 `json:"mark,omitempty,string"` // for RestoreMarks; 0 unless it is in force
}

// A MarkQuery has absolute paths, as bytes since they need not be text.
type MarkQuery struct {
	Paths [][]byte `json:"paths"`
}

// Marks returns one for each path, in their order.
func (c *Client) Marks(ctx context.Context, paths []string) ([]Mark, error) {
	var q MarkQuery
	for _, path := range paths {
		q.Paths = append(q.Paths, []byte(path))
	}
	marks, err := call[[]Mark](ctx, c, http.MethodPost, "marks", q)
	if err != nil {
		return nil, err
	} else if len(*marks) != len(paths) {
		return nil, fmt.Errorf("the daemon gave %d marks for %d files", len(*marks), len(paths))
	}
	return *marks, nil
}

// A Restoration is of files that have been put back as they were before a task, or after it.
type Restoration struct {
	Task   string     `json:"task"`
	Folder string     `json:"folder,omitempty"` // for the event
	Files  []Restored `json:"files"`
	// AreDrafts says that the files have yet to be moved to their places, and that another call will follow.
	AreDrafts bool `json:"drafts,omitempty"`
}

// Restored is a file that is to have a mark again. Given none, it loses the task's, if its content has the digest.
type Restored struct {
	Path   []byte `json:"path"`
	Mark   uint64 `json:"mark,omitempty,string"`
	Digest string `json:"digest"`
}

// RestoreMarks passes over files that are gone, or are not the caller's.
func (c *Client) RestoreMarks(ctx context.Context, r Restoration) error {
	_, err := call[struct{}](ctx, c, http.MethodPut, "marks", r)
	return err
}
