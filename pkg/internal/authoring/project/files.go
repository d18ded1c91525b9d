package project

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/seamwall/seamwall/pkg/internal/authoring/risk"
	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
	"github.com/seamwall/seamwall/pkg/internal/text"
)

// Limits on what is read.
const (
	maxDepth   = 3
	maxEntries = 100_000
	maxConfig  = 1 << 20
	maxLock    = 64 << 20
	maxTotal   = 512 << 20
	maxNesting = 10_000 // brackets that are open at once, for parsers that recurse
)

var passedOver = []string{"node_modules", "vendor", "target", "venv", "dist", "build", "site-packages", "testdata", "third_party"}

// list finds the project's files.
func (r *reader) list(ctx context.Context) error {
	root, err := nofollow.Open(r.Dir)
	if err != nil {
		return fmt.Errorf("%s: %w", r.Dir, err)
	}
	defer root.Close()
	unread := root.Walk(ctx, maxEntries, func(e *nofollow.Entry) bool {
		if !e.IsFolder {
			r.files = append(r.files, e.Path)
		}
		hidden := e.Name[0] == '.' && !slices.Contains([]string{".cargo", ".mvn", ".devcontainer"}, e.Name)
		return !hidden && !slices.Contains(passedOver, e.Name) && strings.Count(strings.TrimPrefix(e.Path, r.Dir), "/") <= maxDepth
	})
	for _, dir := range unread {
		r.draft.Flagf("%s could not be read whole, or has over %d entries", r.shown(dir), maxEntries)
	}
	slices.Sort(r.files)
	return nil
}

// named returns the project's files whose last names match a pattern.
func (r *reader) named(patterns ...string) []string {
	return slices.DeleteFunc(slices.Clone(r.files), func(path string) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return risk.EndsWith(path, pattern) })
	})
}

func (r *reader) system(path string) string { return filepath.Join(r.Root, path) }

// folder returns that of a variable, or else one in the home folder.
func (r *reader) folder(variable, inHome string) string {
	if dir := r.Getenv(variable); filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(r.home, inHome)
}

func (r *reader) isOwn(path string) bool { return r.Dir == r.home || !nofollow.Within(path, r.Dir) }

func (r *reader) shown(path string) string {
	if rest, _ := filepath.Rel(r.Dir, path); !r.isOwn(path) {
		return rest
	} else if rest, found := strings.CutPrefix(path, r.home+"/"); found {
		return "~/" + rest
	}
	return "/" + strings.TrimLeft(strings.TrimPrefix(path, r.Root), "/")
}

// A file is one that has been read. If there is none, it is empty.
type file struct {
	text, name string
	own        bool
}

func (f file) setting(value string) setting { return setting{strings.TrimSpace(value), f.name, f.own} }

// bytesOf waits for no pipe, and takes a link in the project only if it stays there.
func (r *reader) bytesOf(path string, limit int64) ([]byte, error) {
	if target, err := filepath.EvalSymlinks(path); err != nil {
		return nil, err
	} else if !r.isOwn(path) && r.isOwn(target) {
		return nil, errors.New("it is a link that leads out of the project")
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	switch info, err := f.Stat(); {
	case err != nil || info.Mode()&fs.ModeCharDevice != 0: // as a sandbox hides a file
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > limit:
		return nil, fmt.Errorf("it is over the limit of %d MiB", limit>>20)
	case info.Size() > r.left:
		return nil, fmt.Errorf("the files together are over the limit of %d MiB", maxTotal>>20)
	}
	content, err := io.ReadAll(io.LimitReader(f, limit))
	r.left -= int64(len(content))
	return content, err
}

func (r *reader) readUpTo(path string, limit int64) file {
	f := file{name: r.shown(path), own: r.isOwn(path)}
	content, err := r.bytesOf(path, limit)
	if failure := (*fs.PathError)(nil); errors.As(err, &failure) {
		err = failure.Err
	}
	decoded, notText := text.Decode(content)
	f.text, err = decoded, cmp.Or(err, notText)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		r.draft.Flagf("%s is passed over: %v", f.name, err)
	}
	return f
}

func (r *reader) read(path string) file {
	if path == "" {
		return file{}
	}
	return r.readUpTo(path, maxConfig)
}

// malformed never gives the parser's own words, which may repeat a secret.
func (r *reader) malformed(f file, format string, line int) {
	where := ""
	if line > 0 {
		where = fmt.Sprint(", at line ", line)
	}
	r.draft.Flagf("%s is not valid %s%s, so hosts may be missing", f.name, format, where)
}

// matches returns the first group of each match in a file.
func (f file) matches(pattern *regexp.Regexp) (found []setting) {
	for _, match := range pattern.FindAllStringSubmatch(f.text, -1) {
		found = append(found, f.setting(match[1]))
	}
	return found
}

// scan allows the URLs in lock files, each after one of some keys.
func (r *reader) scan(keys string, except func(host) bool, patterns ...string) {
	url := regexp.MustCompile(`(?:^|[\s{,"])(?:` + keys + `)"?\s*[:= ]\s*["']?(?:[^\s"']*@)??([a-z+]+://[^\s"',}]+)`)
	for _, path := range r.named(patterns...) {
		f := r.readUpTo(path, maxLock)
		if strings.HasSuffix(path, ".json") && f.text != "" && !json.Valid([]byte(f.text)) {
			r.malformed(f, "JSON", 0)
		}
		// Line by line, as that is many times faster.
		for line := range strings.Lines(f.text) {
			if !strings.Contains(line, "://") {
				continue
			}
			for _, s := range (file{line, f.name, f.own}).matches(url) {
				if h, err := hostOf(s.value); err != nil || except == nil || !except(h) {
					r.allow(s)
				}
			}
		}
	}
}
