package objects

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"

	"github.com/go-git/go-billy/v5"

	"github.com/seamwall/seamwall/pkg/internal/host/nofollow"
)

// A folder gives go-git what it needs to read objects, and follows no link. It has no other method.
type folder struct {
	billy.Filesystem
	root string
}

type file struct{ *os.File }

func (file) Lock() error   { return errors.ErrUnsupported }
func (file) Unlock() error { return errors.ErrUnsupported }

func (d folder) Join(names ...string) string { return path.Join(names...) }

func (d folder) open(name string) (*os.File, error) {
	// They could lead anywhere, or round in a circle.
	if name == "objects/info/alternates" {
		return nil, fs.ErrNotExist
	}
	f, err := nofollow.Open(path.Join(d.root, name))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Reader()
}

func (d folder) Open(name string) (billy.File, error) {
	f, err := d.open(name)
	if err != nil {
		return nil, err
	}
	return file{f}, nil
}

func (d folder) Stat(name string) (fs.FileInfo, error) {
	f, err := d.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Stat()
}

func (d folder) ReadDir(name string) ([]fs.FileInfo, error) {
	f, err := d.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdir(0)
}

// Tips returns the commits that a repository's references name.
func Tips(ctx context.Context, repository string) (tips []string) {
	const maxReferences = 1 << 16
	add := func(f *nofollow.File, err error) {
		if err == nil {
			defer f.Close()
			text, _ := f.Read(16 << 20) // what cannot be read names none
			tips = append(tips, objectName.FindAllString(string(text), maxReferences)...)
		}
	}
	add(nofollow.Open(repository + "/HEAD"))
	add(nofollow.Open(repository + "/packed-refs"))
	if references, err := nofollow.Open(repository + "/refs"); err == nil {
		defer references.Close()
		references.Walk(ctx, maxReferences, func(e *nofollow.Entry) bool {
			if !e.IsFolder {
				add(e.Open())
			}
			return true
		})
	}
	return tips
}
