package handoff

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/events/describe"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
)

var byDanger = []client.Role{
	client.RoleHook, client.RoleConfig, client.RoleStartup, client.RoleFolder, client.RoleProgram, client.RoleLibrary,
	client.RoleLink, client.RoleScript, client.RoleDependencies,
}

// eachMarked visits a user's marked files in a folder and, if deep, below it.
// It returns the folders that it could not read.
func (g *Guard) eachMarked(ctx context.Context, user nofollow.User, folder *nofollow.File, deep bool, visit func(*subject)) (unread []string) {
	failed := false
	unread = folder.Walk(ctx, maxWalked, func(e *nofollow.Entry) bool {
		if !e.IsFolder || g.Kernel != nil {
			f, err := e.Open()
			if err == nil {
				err = g.ifMarked(user, f, visit)
			}
			failed = failed || err != nil && !errors.Is(err, os.ErrNotExist)
		}
		return deep
	})
	if failed {
		unread = append(unread, folder.Path)
	}
	return unread
}

// ifMarked closes the file.
func (g *Guard) ifMarked(user nofollow.User, f *nofollow.File, visit func(*subject)) error {
	defer f.Close()
	mark, err := g.marks.inspect(f)
	if err != nil || !mark.InForce || !user.Owns(f) {
		return err
	}
	if f.Is(unix.S_IFDIR) { // one that was moved again before the daemon came to it
		g.send(mark.Task, job{path: f.Path})
	}
	if !f.Is(unix.S_IFSOCK) {
		visit(&subject{File: f, mark: mark, match: g.match(f.Path, 0)})
	}
	return nil
}

// A review gathers the answer to one query.
type review struct {
	client.Review
	guard   *Guard
	query   client.ReviewQuery
	seen    map[string]bool
	listed  map[client.Role]int
	trees   map[string]int   // where each folder of dependencies is in Files
	built   map[string][]int // where compiled files are in Files, by task and outermost folder
	diffing int              // bytes of diffs so far
}

// Review lists what tasks left that would run.
func (g *Guard) Review(ctx context.Context, user nofollow.User, q client.ReviewQuery) (*client.Review, error) {
	r := &review{guard: g, query: q, seen: map[string]bool{}, listed: map[client.Role]int{}, trees: map[string]int{}, built: map[string][]int{}}
	r.Files = []client.File{}
	var err error
	if q.Path != "" && !q.Urgent {
		err = g.with(user, q.Path, func(s *subject) error {
			r.read(ctx, user, s.Path, true)
			return nil
		})
	} else {
		if !q.Urgent {
			g.refresh("/")
		}
		err = user.Do(func() error {
			r.readAll(ctx, user)
			return nil
		})
	}
	r.groupBuilt()
	r.countCommitted(user)
	inPackage := func(f client.File) int { return min(1, len(g.Catalogue.Dependencies("/", f.Path))) }
	slices.SortFunc(r.Files, func(a, b client.File) int {
		return cmp.Or(slices.Index(byDanger, a.Role)-slices.Index(byDanger, b.Role), inPackage(a)-inPackage(b), cmp.Compare(a.Path, b.Path))
	})
	return &r.Review, cmp.Or(g.Store.Damage(), err, ctx.Err())
}

// readAll reads wherever tasks are known to have written, and forgets the places where nothing is left.
func (r *review) readAll(ctx context.Context, user nofollow.User) {
	g := r.guard
	if !r.query.Urgent {
		for _, place := range g.places.Keys("") {
			deep, _ := g.places.Get(place)
			// Only root sees all that is there.
			if r.read(ctx, user, place, deep) && user.UID == 0 && !g.tasksRun() {
				g.places.Delete(place)
			}
		}
	}
	for _, file := range g.noticed.Keys(below(r.query.Path)) {
		f, err := nofollow.Open(file)
		if err == nil {
			_ = g.ifMarked(user, f, func(s *subject) { r.add(s, "/") }) // a walk has reported what it could not read
		} else if isDeleted(file, err) {
			g.noticed.Delete(file)
			g.scanned.Delete(file)
		}
	}
}

// read adds what is at a path, and reports whether nothing there is marked.
func (r *review) read(ctx context.Context, user nofollow.User, path string, deep bool) (clean bool) {
	f, err := nofollow.Open(path)
	if err != nil {
		return isDeleted(path, err)
	}
	clean = true
	add := func(s *subject) {
		clean = false
		r.add(s, path)
	}
	if f.Is(unix.S_IFDIR) {
		if unread := r.guard.eachMarked(ctx, user, f, deep, add); len(unread) > 0 && user.Owns(f) {
			r.Unread, clean = append(r.Unread, unread...), false
		}
	}
	return r.guard.ifMarked(user, f, add) == nil && clean
}

// isInPrivateHome is for what no program of the host's goes looking for, such as a snapshot too. It stays marked, and is listed if its folder is asked about.
func (r *review) isInPrivateHome(s *subject) bool {
	if !strings.Contains(s.Path, layout.UsersState) || strings.Contains(r.query.Path, layout.UsersState) {
		return false
	}
	writer, known := state.In(r.guard.Store).Writer(s.mark.Task)
	return known && writer.Confined && nofollow.Within(s.Path, filepath.Join(writer.Home, layout.UsersState))
}

func (r *review) add(s *subject, root string) {
	g := r.guard
	if r.seen[s.Path] {
		return
	}
	r.seen[s.Path] = true
	if r.query.Task != "" {
		if writer := g.Writer(s.mark.Task); writer == nil || writer.ID != r.query.Task {
			return
		}
	}
	if r.isInPrivateHome(s) {
		return
	}
	role, _, err := g.roleOf(s)
	if s.Is(unix.S_IFDIR) {
		role, err = client.RoleFolder, nil
	}
	switch tree := g.Catalogue.Dependencies(root, s.Path); {
	case r.query.Urgent && !role.Urgent():
	case tree != "" && !role.Urgent():
		if _, found := r.trees[tree]; !found {
			folder := g.describeMark(&subject{File: &nofollow.File{Path: tree}, mark: s.mark})
			folder.Role, r.trees[tree] = client.RoleDependencies, len(r.Files)
			r.Files = append(r.Files, *folder)
		}
		r.Files[r.trees[tree]].Files++
	case role == client.RoleData || role == client.RoleHarmless:
		r.Others++
	case r.listed[role] >= maxListed:
		r.Omitted++
	default:
		r.listed[role]++
		r.Files = append(r.Files, *r.describe(s, role, err))
		top, _, isBelow := strings.Cut(strings.TrimPrefix(s.Path, below(root)), "/")
		if (role == client.RoleProgram || role == client.RoleLibrary) && isBelow && root != "/" && bytes.IndexByte(s.content, 0) >= 0 {
			key := fmt.Sprint(s.mark.Task, root, "/", top)
			r.built[key] = append(r.built[key], len(r.Files)-1)
		}
	}
}

// countCommitted counts what a merge or a checkout would bring for review.
func (r *review) countCommitted(user nofollow.User) {
	g := r.guard
	if g.known == nil || r.query.Urgent {
		return
	}
	for file, task := range g.known.Committed() {
		if _, approved := g.approvals.Get(file); approved || r.seen[file] || !strings.HasPrefix(file, below(r.query.Path)) {
			continue
		}
		if t, known := state.In(g.Store).Writer(task); known && (user.UID == 0 || user.UID == int(t.UID)) && (r.query.Task == "" || r.query.Task == t.ID) {
			r.Committed++
		}
	}
}

// groupBuilt lists compiled files that lie together, and that nobody can read, as the folder that holds them.
func (r *review) groupBuilt() {
	for _, group := range r.built {
		if len(group) < 2 {
			continue
		}
		first := r.Files[group[0]]
		folder := path.Dir(describe.Path(&first))
		for _, i := range group {
			for !nofollow.Within(describe.Path(&r.Files[i]), folder) {
				folder = path.Dir(folder)
			}
			r.Files[i].Marked = false
		}
		all := newFile(folder)
		all.Marked, all.Task, all.Written, all.Uses, all.Role, all.Files = true, first.Task, first.Written, first.Uses, client.RoleDependencies, len(group)
		r.Files = append(r.Files, *all)
	}
	r.Files = slices.DeleteFunc(r.Files, func(f client.File) bool { return !f.Marked })
}

func (r *review) describe(s *subject, role client.Role, err error) *client.File {
	file := r.guard.describeMark(s)
	if err == nil && role != client.RoleFolder {
		var full *client.File
		if full, err = r.guard.describeFile(s, maxShown); err == nil {
			file = full
		}
	}
	if file.Role = role; err != nil {
		file.Problem = "it cannot be read: " + err.Error()
	}
	if r.query.Diff && (role.Urgent() && r.diffing < 4*maxShown || r.diffing < maxShown) {
		file.Diff = r.guard.diffOf(s)
		r.diffing += len(file.Diff)
	}
	return file
}
