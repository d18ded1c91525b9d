package client

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/policy"
)

// A File says whether the host may run a file, and if not, why.
type File struct {
	Path string `json:"path"`
	// RawPath is the path, if it is not UTF-8 and so cannot be a string in JSON.
	RawPath  []byte `json:"rawPath,omitempty"`
	Marked   bool   `json:"marked"`
	Approved bool   `json:"approved"`           // its mark was cleared, and no task has written it since
	Reverted bool   `json:"reverted,omitempty"` // by this call
	Deleted  bool   `json:"deleted,omitempty"`  // as that is what reverts a hook that a task made
	// Vouched says that this very content has been approved by its name, marked or not. Only Approve and FileAsRead set it.
	Vouched bool `json:"vouched,omitempty"`
	// Remotes are the URLs in a repository's config that this approval has accepted as the host's.
	Remotes []string `json:"remotes,omitempty"`
	// Digest is the SHA-256 of the content, if a task has written the file.
	Digest  string                     `json:"digest,omitempty"`
	Task    *event.Task                `json:"task,omitempty"` // the last that wrote it
	Written time.Time                  `json:"written,omitzero"`
	Uses    map[policy.Use]policy.Mode `json:"uses,omitempty"` // what the mark does to each use

	// The rest is for a marked file.
	Role Role   `json:"role,omitempty"`
	Came string `json:"came,omitempty"` // how a task's content came to a file that the host wrote
	// EntryFile says that its tool's use is a script's if a person asked, and otherwise a startup file's or a config's.
	EntryFile bool     `json:"entryFile,omitempty"`
	Entries   []Entry  `json:"entries,omitempty"` // what a config has gained that runs a command
	Problem   string   `json:"problem,omitempty"` // why a config cannot be judged by its entries
	Link      string   `json:"link,omitempty"`    // where a symbolic link leads
	Diff      string   `json:"diff,omitempty"`    // from its baseline, if that was asked for
	Files     int      `json:"files,omitempty"`   // how many marked files a folder holds
	Skipped   []File   `json:"skipped,omitempty"` // what the approval of a folder left marked
	Saved     string   `json:"saved,omitempty"`   // where Revert kept the task's version
	Unread    []string `json:"unread,omitempty"`  // folders in it that could not be read
}

// An Entry is one setting of a config.
type Entry struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// A Role says how a marked file could come to run.
type Role string

// The roles, from the most dangerous.
const (
	RoleHook         Role = "hook"    // a program runs it unasked
	RoleConfig       Role = "config"  // it has gained a command, or cannot be judged
	RoleStartup      Role = "startup" // a program loads it unasked
	RoleProgram      Role = "program"
	RoleLibrary      Role = "library"
	RoleLink         Role = "link"
	RoleScript       Role = "script"
	RoleDependencies Role = "dependencies" // a folder of installed packages, or of a build's output
	RoleFolder       Role = "folder"
	RoleHarmless     Role = "harmless" // a config that has gained no command
	RoleData         Role = "data"
)

// Urgent reports whether such a file runs without anyone asking for it.
func (r Role) Urgent() bool { return r == RoleHook || r == RoleConfig || r == RoleStartup }

// A ReviewQuery selects what tasks have left.
type ReviewQuery struct {
	Path string // absolute and free of symbolic links; empty for everywhere
	Task string // only what this task wrote last
	Diff bool
	// Urgent asks only for urgent roles, among the files that the daemon has seen
	// written. It reads no folder, and so is quick.
	Urgent bool
}

// A Review lists what tasks left that would run, most dangerous first.
type Review struct {
	Files   []File   `json:"files"`
	Omitted int      `json:"omitted"`          // beyond 10,000 of one role
	Others  int      `json:"others"`           // marked files that nothing is known to run
	Unread  []string `json:"unread,omitempty"` // folders that could not be read
	// Committed counts files that could run, which tasks have committed and which are not checked out.
	Committed int `json:"committed,omitempty"`
}

// File explains a file. The path must be absolute, and no folder in it a symbolic link.
func (c *Client) File(ctx context.Context, path string) (*File, error) {
	return call[File](ctx, c, http.MethodGet, "files?"+url.Values{"path": {path}}.Encode(), nil)
}

// FileAsRead is File for a file that the caller has read. It fails if the file is
// unmarked and no longer has the digest of what was read.
func (c *Client) FileAsRead(ctx context.Context, path, digest string) (*File, error) {
	return call[File](ctx, c, http.MethodGet, withQuery("files", map[string]any{"path": path, "digest": digest}), nil)
}

// Approve lets the host run a file as it is now. If digest is not empty, the
// content must have it. In a folder it approves all but the urgent roles.
func (c *Client) Approve(ctx context.Context, path, digest string) (*File, error) {
	return call[File](ctx, c, http.MethodPost, withQuery("approvals", map[string]any{"path": path, "digest": digest}), nil)
}

// ApproveAll approves every file in a folder, whatever its role.
func (c *Client) ApproveAll(ctx context.Context, path string) (*File, error) {
	return call[File](ctx, c, http.MethodPost, "approvals?"+url.Values{"path": {path}, "all": {"true"}}.Encode(), nil)
}

// Revert takes a task's command entries out of a config, and returns them as the File's Entries.
func (c *Client) Revert(ctx context.Context, path string) (*File, error) {
	return call[File](ctx, c, http.MethodPost, "reversions?"+url.Values{"path": {path}}.Encode(), nil)
}

// Remotes are the URLs of a repository's.
type Remotes struct {
	Given  []string `json:"given"`            // as the host last gave them
	Others []string `json:"others,omitempty"` // that its config has now, and that a task may have put there
}

// Remotes takes the path of a repository's config. Approving that file makes all that it has the host's.
func (c *Client) Remotes(ctx context.Context, config string) (*Remotes, error) {
	return call[Remotes](ctx, c, http.MethodGet, "remotes?"+url.Values{"path": {config}}.Encode(), nil)
}

// Review lists marked files.
func (c *Client) Review(ctx context.Context, q ReviewQuery) (*Review, error) {
	return call[Review](ctx, c, http.MethodGet, withQuery("review", map[string]any{"path": q.Path, "task": q.Task, "diff": q.Diff, "urgent": q.Urgent}), nil)
}
