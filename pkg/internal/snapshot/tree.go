// Package snapshot keeps a workspace as it was before a task and after it, and puts either back.
//
// A project has one store, in its user's own state folder. The store holds objects by their SHA-256: the
// content of a file, or the list of a folder. A run's record names two trees of them.
//
// Everything here must be called with that user's rights, and starts no goroutine, since those rights are a thread's.
package snapshot

import (
	"crypto/sha256"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"
	"golang.org/x/sys/unix"
)

type digest [sha256.Size]byte

// A node is a file of any type. Nil is none. The top of a tree is a folder whose names are the workspace's paths.
type node struct {
	Name     string `cbor:"1,keyasint"`
	Mode     uint32 `cbor:"2,keyasint"`
	Size     int64  `cbor:"3,keyasint,omitempty"` // or a device's number
	Digest   digest `cbor:"4,keyasint"`           // of a file's content or a folder's list
	Target   string `cbor:"5,keyasint,omitempty"`
	UID      uint32 `cbor:"6,keyasint,omitempty"`
	GID      uint32 `cbor:"7,keyasint,omitempty"`
	Unkept   string `cbor:"8,keyasint,omitempty"` // why it has no Digest
	Mark     uint64 `cbor:"9,keyasint,omitempty"`
	Writer   string `cbor:"10,keyasint,omitempty"` // the task that wrote it last
	IsLinked bool   `cbor:"11,keyasint,omitempty"` // it has other names

	// While these stay the same, it need not be read again.
	Device   uint64 `cbor:"12,keyasint,omitempty"`
	Inode    uint64 `cbor:"13,keyasint,omitempty"`
	Modified int64  `cbor:"14,keyasint,omitempty"`
	Changed  int64  `cbor:"15,keyasint,omitempty"`
	IsRacy   bool   `cbor:"16,keyasint,omitempty"` // it was read so soon after a change that another might not show in its times

	children []*node // by name
}

// Names are bytes, which need not be text.
var (
	encoding, _ = cbor.EncOptions{String: cbor.StringToByteString, Time: cbor.TimeRFC3339Nano, Sort: cbor.SortCanonical}.EncMode()
	decoding, _ = cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed, MaxArrayElements: math.MaxInt32, MaxMapPairs: math.MaxInt32}.DecMode()
)

func nodeOf(name string, s *unix.Stat_t) *node {
	n := &node{Name: name, Mode: s.Mode, UID: s.Uid, GID: s.Gid}
	if n.isFolder() { // its times would make a new list of it after any file that came and went
		return n
	}
	n.Size, n.IsLinked, n.Device, n.Inode, n.Modified, n.Changed = s.Size, s.Nlink > 1, s.Dev, s.Ino, s.Mtim.Nano(), s.Ctim.Nano()
	if n.is(unix.S_IFCHR) || n.is(unix.S_IFBLK) {
		n.Size = int64(s.Rdev)
	}
	return n
}

func (n *node) is(fileType uint32) bool { return n != nil && n.Mode&unix.S_IFMT == fileType }
func (n *node) isFolder() bool          { return n.is(unix.S_IFDIR) }
func (n *node) isFile() bool            { return n.is(unix.S_IFREG) }

// isMarkable reports whether a task's write leaves a mark on it.
func (n *node) isMarkable() bool { return n.isFile() || n.is(unix.S_IFLNK) }

// isListed reports whether it is a folder whose children are known.
func (n *node) isListed() bool { return n.isFolder() && n.Unkept == "" }

func (n *node) child(name string) *node {
	if n == nil {
		return nil
	}
	if at, found := slices.BinarySearchFunc(n.children, name, func(c *node, name string) int { return strings.Compare(c.Name, name) }); found {
		return n.children[at]
	}
	return nil
}

func (n *node) eachFile(visit func(*node)) {
	if n.isMarkable() {
		visit(n)
	}
	for i := 0; n != nil && i < len(n.children); i++ {
		n.children[i].eachFile(visit)
	}
}

// names returns those in any of some folders, in order.
func names(folders ...*node) (all []string) {
	for _, folder := range folders {
		for i := 0; folder != nil && i < len(folder.children); i++ {
			all = append(all, folder.children[i].Name)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// join takes "" for the top of a tree.
func join(folder, name string) string {
	if folder == "" {
		return name
	}
	return folder + "/" + name
}

// isUnwritten reports whether two nodes are one file, whose content and mode show no change.
func isUnwritten(a, b *node) bool {
	return a != nil && b != nil && a.Device == b.Device && a.Inode == b.Inode && a.Mode == b.Mode && a.Size == b.Size && a.Modified == b.Modified
}

func sameContent(a, b *node) bool {
	switch {
	case a == nil || b == nil:
		return a == b
	case a.isFolder() || b.isFolder():
		return a.isFolder() && b.isFolder()
	case a.isFile() && (a.Digest == digest{} || b.Digest == digest{}):
		return isUnwritten(a, b) && a.Changed == b.Changed
	}
	return a.Mode&unix.S_IFMT == b.Mode&unix.S_IFMT && a.Size == b.Size && a.Digest == b.Digest && a.Target == b.Target
}

// same does not look into folders.
func same(a, b *node) bool { return sameContent(a, b) && (a == nil || a.Mode == b.Mode) }

// sameTree is quick, and may say no of two folders that hold the same.
func sameTree(a, b *node) bool {
	return a == b || a.isListed() && b.isListed() && a.Mode == b.Mode && a.Digest == b.Digest && a.Digest != digest{}
}

// A pair is what two trees have at a path.
type pair struct{ from, to *node }

// differences yields each path at which two trees differ, a folder before what is in it.
func differences(path string, from, to *node) iter.Seq2[string, pair] {
	return func(yield func(string, pair) bool) { differ(path, from, to, yield) }
}

func differ(path string, from, to *node, yield func(string, pair) bool) bool {
	if sameTree(from, to) {
		return true
	}
	if !same(from, to) && !yield(path, pair{from, to}) {
		return false
	}
	if from.isFolder() && to.isFolder() && from.Unkept+to.Unkept != "" {
		return true
	}
	for _, name := range names(from, to) {
		if !differ(join(path, name), from.child(name), to.child(name), yield) {
			return false
		}
	}
	return true
}
