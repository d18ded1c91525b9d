package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

const (
	smallFile  = 32 << 10  // is read into memory, and not worth a reflink
	maxReserve = 256 << 20 // of the disk is left free, or a twentieth of a small one
	fewObjects = 24        // are synced one by one, which spares waiting for all else on the disk
)

var (
	errNoRoom  = errors.New("there is no room")
	errDamaged = errors.New("the snapshot is damaged")
)

// objects is a store's content. Only the holder of the store's lock uses it.
type objects struct {
	folder string
	lists  map[digest][]*node // that have been read
	added  []digest
	buffer []byte
}

func (o *objects) path(d digest) string { return fmt.Sprintf("%s/%x/%x", o.folder, d[:1], d[1:]) }

// unsynced names a file that is there while objects that no record needs may be incomplete.
func (o *objects) unsynced() string { return o.folder + "/unsynced" }

func (o *objects) checkRoom(size int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(o.folder, &disk); err != nil || disk.Blocks == 0 { // some do not say
		return err
	}
	free, reserve := disk.Bavail*uint64(disk.Bsize), min(maxReserve, disk.Blocks*uint64(disk.Bsize)/20)
	if uint64(size)+reserve > free {
		return fmt.Errorf("%w for %s in %s, which has %s to spare", errNoRoom, text.Bytes(uint64(size)), filepath.Dir(o.folder), text.Bytes(free-min(free, reserve)))
	}
	return nil
}

// add has write make an object, unless it is there.
func (o *objects) add(d digest, write func(path string) error) error {
	path := o.path(d)
	if unix.Access(path, unix.F_OK) == nil {
		return nil
	}
	if len(o.added) == 0 {
		if err := os.WriteFile(o.unsynced(), nil, 0o600); err != nil {
			return err
		}
	}
	err := write(path)
	if errors.Is(err, os.ErrNotExist) && os.Mkdir(filepath.Dir(path), 0o700) == nil {
		err = write(path)
	}
	if err != nil {
		_ = os.Remove(path) // there may be none
		return err
	}
	o.added = append(o.added, d)
	return nil
}

func (o *objects) addBytes(content []byte) (digest, error) {
	d := digest(sha256.Sum256(content))
	return d, o.add(d, func(path string) error { return os.WriteFile(path, content, 0o600) })
}

func (o *objects) scratch() []byte {
	if o.buffer == nil {
		o.buffer = make([]byte, 1<<20)
	}
	return o.buffer
}

// hash reads up to size bytes, and writes them too.
func (o *objects) hash(to io.Writer, from io.Reader, size int64) (d digest, read int64, err error) {
	hash := sha256.New()
	read, err = io.CopyBuffer(io.MultiWriter(hash, to), io.LimitReader(from, size), o.scratch())
	return digest(hash.Sum(nil)), read, err
}

// clone gives an empty file another's content by a reflink, and reports whether it could.
func clone(to, from *os.File) bool { return unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil }

// addFile calls spend before it takes room for content.
func (o *objects) addFile(f *os.File, size int64, spend func(int64) error) (d digest, read int64, err error) {
	if size <= smallFile {
		n, err := io.ReadFull(f, o.scratch()[:size])
		if err == nil || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) { // the host may be writing it
			if err = spend(size); err == nil {
				d, err = o.addBytes(o.buffer[:n])
			}
		}
		return d, int64(n), err
	}
	draft, err := os.OpenFile(o.folder+"/draft", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return d, 0, err
	}
	defer os.Remove(draft.Name())
	if clone(draft, f) {
		d, read, err = o.hash(io.Discard, draft, 1<<62)
	} else if err = spend(size); err == nil {
		d, read, err = o.hash(draft, f, size)
	}
	if err = errors.Join(err, draft.Close()); err != nil {
		return d, 0, err
	}
	return d, read, o.add(d, func(path string) error { return os.Rename(draft.Name(), path) })
}

// copyOut gives an empty file a node's content.
func (o *objects) copyOut(to *os.File, n *node) error {
	from, err := os.Open(o.path(n.Digest))
	if err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	defer from.Close()
	var copied io.Writer = to
	if n.Size > smallFile && clone(to, from) {
		copied = io.Discard
	}
	d, _, err := o.hash(copied, from, n.Size+1)
	if err == nil && d != n.Digest {
		err = fmt.Errorf("%w: %s has changed", errDamaged, from.Name())
	}
	return err
}

func (o *objects) read(d digest) ([]byte, error) {
	content, err := os.ReadFile(o.path(d))
	if errors.Is(err, os.ErrNotExist) || err == nil && sha256.Sum256(content) != d {
		return nil, fmt.Errorf("%w: %s is missing or has changed", errDamaged, o.path(d))
	}
	return content, err
}

// addTree gives each folder its digest.
func (o *objects) addTree(folder *node) error {
	for _, n := range folder.children {
		if n.isListed() {
			if err := o.addTree(n); err != nil {
				return err
			}
		}
	}
	var list bytes.Buffer
	err := encoding.NewEncoder(&list).Encode(folder.children)
	if err == nil {
		folder.Digest, err = o.addBytes(list.Bytes())
		o.lists[folder.Digest] = folder.children
	}
	return err
}

// tree returns nil for the zero digest. Trees share what they have in common, so none may be changed.
func (o *objects) tree(d digest) (*node, error) {
	if d == (digest{}) {
		return nil, nil
	}
	top := &node{Mode: unix.S_IFDIR, Digest: d}
	return top, o.fill(top)
}

func (o *objects) fill(folder *node) error {
	var isKnown bool
	if folder.children, isKnown = o.lists[folder.Digest]; isKnown {
		return nil
	}
	list, err := o.read(folder.Digest)
	if err != nil {
		return err
	}
	if err := decoding.Unmarshal(list, &folder.children); err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	for _, n := range folder.children {
		if n.isListed() {
			if err := o.fill(n); err != nil {
				return err
			}
		}
	}
	o.lists[folder.Digest] = folder.children
	return nil
}

// sync makes what has been added outlast a loss of power.
func (o *objects) sync() (err error) {
	paths, flush := []string{o.folder}, unix.Syncfs
	if len(o.added) <= fewObjects {
		paths, flush = nil, unix.Fsync
		for _, d := range o.added {
			paths = append(paths, o.path(d))
		}
	}
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(flush(int(f.Fd())), f.Close()); err != nil {
			return err
		}
	}
	o.added, _ = nil, os.Remove(o.unsynced()) // there may be none
	return nil
}

// sweep deletes all that some trees do not need.
func (o *objects) sweep(trees []*node) error {
	needed, seen := map[digest]bool{}, map[digest]bool{} // a file can hold what a folder's list does
	var note func(*node)
	note = func(n *node) {
		if n == nil || n.isFolder() && seen[n.Digest] {
			return
		}
		if needed[n.Digest] = true; n.isFolder() {
			seen[n.Digest] = true
		}
		for _, child := range n.children {
			note(child)
		}
	}
	for _, tree := range trees {
		note(tree)
	}
	folders, err := os.ReadDir(o.folder)
	for _, folder := range folders {
		entries, _ := os.ReadDir(filepath.Join(o.folder, folder.Name())) // it may be a file
		for _, entry := range entries {
			if d, _ := hex.DecodeString(folder.Name() + entry.Name()); len(d) != sha256.Size || !needed[digest(d)] {
				err = errors.Join(err, os.Remove(filepath.Join(o.folder, folder.Name(), entry.Name())))
			}
		}
	}
	if o.added = nil; err == nil {
		_, _ = os.Remove(o.folder+"/draft"), os.Remove(o.unsynced()) // there may be none
	}
	return err
}
