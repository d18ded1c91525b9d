package evidence

import (
	"archive/zip"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
)

// Limits on a bundle, which may be hostile until its signature has been checked.
const (
	maxManifest = 16 << 20
	maxUnpacked = 64 << 30
)

// A Bundle is an export that has been checked.
type Bundle struct {
	Result
	Manifest *Manifest `json:"manifest,omitempty"` // nil if its signature is bad
}

// VerifyBundle checks an export: the zip file, or the folder that it was unpacked into.
func VerifyBundle(name string, trust Trust) (*Bundle, error) {
	info, err := os.Stat(name)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return verifyFiles(os.DirFS(name), trust)
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a file (save the bundle first, as a zip file is read from its end)")
	}
	archive, err := zip.OpenReader(name)
	if err != nil {
		return nil, fmt.Errorf("it is not a whole bundle from seamwall log export: %w", err)
	}
	defer archive.Close()
	// Programs differ in which of two files with one name they unpack.
	seen, size := map[string]bool{}, uint64(0)
	for _, f := range archive.File {
		clean := strings.TrimSuffix(f.Name, "/")
		if seen[clean] || !fs.ValidPath(clean) || strings.Contains(clean, `\`) {
			return nil, fmt.Errorf("it has the name %.200q twice, or in a form that no export has", f.Name)
		}
		if seen[clean], size = true, size+min(f.UncompressedSize64, maxUnpacked+1); size > maxUnpacked {
			return nil, errors.New("it unpacks to over the limit of 64 GiB")
		}
	}
	return verifyFiles(archive, trust)
}

// openRegular does not wait on a pipe, or read a device without end.
func openRegular(files fs.FS, name string) (fs.File, error) {
	if info, err := fs.Stat(files, name); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	return files.Open(name)
}

func readSmall(files fs.FS, name string) ([]byte, error) {
	f, err := openRegular(files, name)
	if err != nil {
		return nil, fmt.Errorf("it is not a whole bundle from seamwall log export: %w", err)
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, maxManifest+1))
	if len(content) > maxManifest {
		err = fmt.Errorf("its %s is over the limit of 16 MiB", name)
	}
	return content, err
}

func verifyFiles(files fs.FS, trust Trust) (*Bundle, error) {
	var content [3][]byte
	for i, name := range []string{ManifestFile, signatureFile, keyFile} {
		var err error
		if content[i], err = readSmall(files, name); err != nil {
			return nil, err
		}
	}
	own, _ := ParseKeys(content[2]) // without one, the signature is bad
	if len(trust.Keys) == 0 {
		trust.Keys = own
	}
	signs := func(key ed25519.PublicKey) bool { return ed25519.Verify(key, content[0], content[1]) }
	c := newChain(trust)
	signer := slices.IndexFunc(trust.Keys, signs)
	if i := slices.IndexFunc(own, signs); signer < 0 && i >= 0 {
		c.findf(OtherKey, 0, 0, "the bundle is signed by %s, which is not a trusted key", eventlog.KeyText(own[i]))
	} else if signer < 0 {
		c.findf(Edited, 0, 0, "%s has been changed, as its signature is bad", ManifestFile)
	}
	if signer < 0 {
		return &Bundle{Result: c.Result}, nil
	}
	m := new(Manifest)
	if err := json.Unmarshal(content[0], m); err != nil || m.Format != bundleFormat || m.Log == nil {
		return nil, fmt.Errorf("it has format %d, and this release reads format %d (use a later one)", m.Format, bundleFormat)
	}
	c.sparse = m.Selection.Task != ""
	for _, f := range m.Log.Findings {
		c.findf(f.Problem, f.First, f.Last, "on the node, %s", f.Message)
	}
	fromNode := len(c.Findings)
	for _, name := range slices.Sorted(maps.Keys(m.Files)) {
		c.checkFile(files, name, m.Files[name])
	}
	// What the node found comes up again in its events.
	c.Findings = append(c.Findings[:fromNode:fromNode], slices.DeleteFunc(c.Findings[fromNode:], func(f Finding) bool {
		return slices.ContainsFunc(m.Log.Findings, func(known Finding) bool { return known.Problem == f.Problem && known.Last == f.Last })
	})...)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && m.Files[name] == "" && name != ManifestFile && name != signatureFile && !isLitter(name) {
			c.findf(Edited, 0, 0, "%s has been added", name)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	c.Node, c.Key, c.Gaps, c.Unsigned, c.Omitted = m.Log.Node, eventlog.KeyText(trust.Keys[signer]), m.Gaps, 0, c.Omitted+m.Log.Omitted
	result, err := c.finish()
	if err != nil {
		return nil, err
	}
	return &Bundle{*result, m}, nil
}

// isLitter reports whether a file is one that desktops leave in folders.
func isLitter(name string) bool {
	return slices.Contains([]string{".DS_Store", "Thumbs.db", "desktop.ini"}, path.Base(name))
}

func (c *chain) checkFile(files fs.FS, name, want string) {
	f, err := openRegular(files, name)
	if err != nil {
		c.findf(Missing, 0, 0, "%s is missing", name)
		return
	}
	defer f.Close()
	sum, number := sha256.New(), 0
	if name != EventsFile {
		_, err = io.Copy(sum, f)
	} else {
		_, err = eventlog.EachLine(io.TeeReader(f, sum), func(line []byte) error {
			number++
			c.add(line, name, number)
			return nil
		})
	}
	if err != nil {
		c.findf(Damaged, 0, 0, "%s cannot be read: %v", name, err)
	} else if fmt.Sprintf("%x", sum.Sum(nil)) != want {
		c.findf(Edited, 0, 0, "%s has been changed", name)
	}
}
