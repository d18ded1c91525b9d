package evidence

import (
	"archive/zip"
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/events/eventlog"
	"github.com/seamwall/seamwall/pkg/internal/host/layout"
	"github.com/seamwall/seamwall/pkg/internal/version"
)

const bundleFormat = 1

// The files of a bundle.
const (
	ManifestFile  = "manifest.json"
	signatureFile = "manifest.sig"
	keyFile       = "key.pem"
	EventsFile    = "events.jsonl"
	gapsFile      = "gaps.jsonl"
	readmeFile    = "README.txt"
	policiesDir   = "policies/"
)

//go:embed readme.txt
var readme []byte

// A Manifest is the node's signed word that a bundle holds all of a selection.
type Manifest struct {
	Format    int       `json:"format"`
	Seamwall  string    `json:"seamwall"`
	Made      time.Time `json:"made"`
	Selection Selection `json:"selection"`
	Events    uint64    `json:"events"`
	Gaps      uint64    `json:"gaps"`
	Policies  int       `json:"policies"`
	// MissingPolicies are the digests of revisions that the node does not have.
	MissingPolicies []string `json:"missingPolicies"`
	// Expired says that the selection may have begun before the log now does.
	Expired bool `json:"expired"`
	// Log is the check of the node's whole log, with the findings that bear on the selection.
	Log   *Result           `json:"log"`
	Files map[string]string `json:"files"` // the SHA-256 of each
}

// An Export is a bundle that is ready to be written.
type Export struct {
	Manifest
	layout layout.Layout
	key    ed25519.PrivateKey
	public []ed25519.PublicKey // the key's own first
	extent extent
}

// Prepare checks the log, and finds a selection in it. It trusts the node's key, and those that it had earlier.
func Prepare(l layout.Layout, s Selection, earlier ...ed25519.PublicKey) (*Export, error) {
	key, err := eventlog.LoadKey(l)
	if err != nil {
		return nil, fmt.Errorf("load the key that signs the log: %w", err)
	}
	x := &Export{layout: l, key: key, extent: extent{Selection: s, pauses: map[string][][]byte{}}}
	var trust Trust
	if x.public = append([]ed25519.PublicKey{key.Public().(ed25519.PublicKey)}, earlier...); len(earlier) > 0 {
		trust.Keys = x.public
	}
	log, err := verify(l, trust, x.extent.see)
	if err != nil {
		return nil, err
	}
	// Damage from before a selection's known start hides nothing of it.
	whole := x.extent.started && s.Task != "" || !s.Since.IsZero() && log.Began.Before(s.Since)
	if whole {
		log.Findings = slices.DeleteFunc(log.Findings, func(f Finding) bool { return f.Last+1 < x.extent.first })
	}
	x.Manifest = Manifest{
		Format: bundleFormat, Seamwall: version.String(), Made: time.Now().UTC().Truncate(time.Second), Selection: s,
		MissingPolicies: []string{}, Expired: !whole && log.First > 1, Log: log, Files: map[string]string{},
	}
	return x, nil
}

// IsEmpty reports whether no event is selected.
func (x *Export) IsEmpty() bool { return x.extent.first == 0 }

// Write writes the bundle as a zip file, and completes the manifest.
func (x *Export) Write(w io.Writer) (err error) {
	archive := zip.NewWriter(w)
	add := func(name string, write func(io.Writer) error) {
		var file io.Writer
		if err == nil {
			file, err = archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: x.Made})
		}
		if sum := sha256.New(); err == nil {
			err = write(io.MultiWriter(file, sum))
			x.Files[name] = fmt.Sprintf("%x", sum.Sum(nil))
		}
	}
	addBytes := func(name string, content []byte) {
		add(name, func(w io.Writer) error {
			_, err := w.Write(content)
			return err
		})
	}
	digests := map[string]bool{}
	addBytes(readmeFile, readme)
	addBytes(keyFile, KeyPEM(x.public...))
	add(EventsFile, func(w io.Writer) error { return x.writeEvents(w, digests) })
	add(gapsFile, x.writeGaps)
	for _, digest := range slices.Sorted(maps.Keys(digests)) {
		if content, err := eventlog.ReadRevision(x.layout, digest); err != nil {
			x.MissingPolicies = append(x.MissingPolicies, digest)
		} else {
			x.Policies++
			addBytes(policiesDir+eventlog.RevisionName(digest), content)
		}
	}
	manifest, _ := json.MarshalIndent(&x.Manifest, "", "  ") // no field can fail to encode
	manifest = append(manifest, '\n')
	addBytes(ManifestFile, manifest)
	addBytes(signatureFile, ed25519.Sign(x.key, manifest))
	return errors.Join(err, archive.Close())
}

func (x *Export) each(visit eventlog.Visitor) error {
	if x.IsEmpty() {
		return nil
	}
	reader := eventlog.NewReader(x.layout.Events(), event.Filter{After: x.extent.first - 1})
	reader.Brief = true
	begun := false
	return reader.Read(0, func(e *event.Event, line []byte) error {
		if !begun && e.Seq != x.extent.first && x.Log.OK() {
			return errors.New("the first events expired during the export (try again)")
		}
		if begun = true; !x.extent.holds(e, line) {
			return nil
		}
		return visit(e, line)
	})
}

func (x *Export) writeEvents(w io.Writer, digests map[string]bool) error {
	return x.each(func(e *event.Event, line []byte) error {
		if x.Events++; e.Task != nil && e.Task.PolicyDigest != "" && (x.Selection.Task == "" || e.Task.ID == x.Selection.Task) {
			digests[e.Task.PolicyDigest] = true
		}
		_, err := w.Write(line)
		return err
	})
}

func (x *Export) writeGaps(w io.Writer) (err error) {
	write := func(line []byte) error {
		x.Gaps++
		_, err := w.Write(line)
		return err
	}
	for _, task := range slices.Sorted(maps.Keys(x.extent.pauses)) {
		for _, line := range x.extent.pauses[task] {
			err = errors.Join(err, write(line))
		}
	}
	err = errors.Join(err, x.each(func(e *event.Event, line []byte) error {
		if !IsGap(e) || slices.ContainsFunc(x.extent.outage, func(later []byte) bool { return bytes.Equal(later, line) }) {
			return nil
		}
		return write(line)
	}))
	for _, line := range x.extent.outage {
		err = errors.Join(err, write(line))
	}
	return err
}
