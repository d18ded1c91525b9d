// Package formats finds the entries that run a command in other programs' config
// files, and takes them out. Every file that it reads may be hostile.
package formats

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/text"
)

// Limits, past which a file cannot be judged.
const (
	MaxSize    = 1 << 20
	maxValues  = 20000
	maxKeySize = 1024
	maxDepth   = 64
)

// An Entry is one setting. Keys of nested settings are joined with dots.
type Entry struct{ Key, Value string }

// A Key selects the entries that run a command.
type Key struct {
	// Glob is matched without case, and a * in it stands for any text.
	Glob string
	// An entry is selected if its value matches When, and does not match Unless.
	When, Unless *regexp.Regexp
	// Backlink names a file. An entry whose value is a folder is harmless if that
	// file there leads back to the config. Only the caller can tell.
	Backlink string
	// Harmless names one of Judges, which passes over the values that it knows to be so.
	Harmless string
	// Asked says that a new entry runs only when someone names it.
	Asked bool
}

// Judges are for values that no regular expression can read.
var Judges = map[string]func(value string) (harmless bool){"git-alias": isPlainAlias}

// Keys is a list in which the first Glob that matches decides.
type Keys []Key

func (keys Keys) find(key string) *Key {
	key = strings.ToLower(key)
	for i := range keys {
		if text.MatchGlob(strings.ToLower(keys[i].Glob), key) {
			return &keys[i]
		}
	}
	return nil
}

// nameMembersOf reports whether any of them singles out members of an object, which a * then does not take whole.
func (keys Keys) nameMembersOf(key string) bool {
	key = strings.ToLower(key) + "."
	return slices.ContainsFunc(keys, func(k Key) bool {
		glob := strings.ToLower(k.Glob)
		return glob != "*" && (strings.HasPrefix(glob, key) || text.MatchGlob(glob, key))
	})
}

// Backlink returns that of the key which selects an entry, or "".
func (keys Keys) Backlink(key string) string {
	if k := keys.find(key); k != nil {
		return k.Backlink
	}
	return ""
}

// AreAsked reports whether entries run only when someone names them, and have each a key that a baseline's lack.
func (keys Keys) AreAsked(entries, baseline []Entry) bool {
	had := map[string]bool{}
	for _, e := range baseline {
		had[e.Key] = true
	}
	return !slices.ContainsFunc(entries, func(e Entry) bool { return had[e.Key] || !keys.find(e.Key).Asked })
}

func (k *Key) selects(value string) bool {
	return k != nil && (k.When == nil || k.When.MatchString(value)) && (k.Unless == nil || !k.Unless.MatchString(value)) &&
		(k.Harmless == "" || !Judges[k.Harmless](value))
}

// A Format is a syntax of config files.
type Format struct {
	// entries returns what it could read even with an error.
	entries func(content []byte, keys Keys) ([]Entry, error)
	rewrite func(content []byte, keys Keys, drop func(Entry) bool, baseline []byte) ([]byte, error)
}

// ByName holds each format by its name in the catalogue.
var ByName = map[string]*Format{
	"git":   {gitEntries, gitRewrite},
	"json":  {jsonEntries, jsonRewrite},
	"toml":  {tomlEntries, tomlRewrite},
	"words": byLine("\n", wordEntry),
	"ini":   byLine("\r\n", settingEntry),
}

// Errors for files that no format can judge.
var (
	errTooLarge = errors.New("it is over the limit of 1 MiB")
	errBinary   = errors.New("it is not text")
	errTooMany  = fmt.Errorf("it is over the limit of %d values", maxValues)
	errLongKey  = fmt.Errorf("a key is over the limit of %d bytes", maxKeySize)
)

// A SyntaxError means that the file's own program would not read it either, as far as is known.
type SyntaxError struct{ error }

// Entries returns the entries that run a command, and what it could read of a
// file with a *SyntaxError. Give it at most a byte more than MaxSize.
func (f *Format) Entries(content []byte, keys Keys) ([]Entry, error) {
	entries, err := f.entries(content[:min(len(content), MaxSize)], keys)
	var fault error
	if bytes.IndexByte(content, 0) >= 0 {
		fault = errBinary
	}
	if len(content) > MaxSize {
		fault = errTooLarge
	}
	if syntax := (*SyntaxError)(nil); fault != nil && errors.As(err, &syntax) && !errors.Is(err, errCutShort) {
		return entries, &SyntaxError{fault}
	} else if fault != nil {
		return entries, fault
	}
	return entries, err
}

// errCutShort is within a SyntaxError that more of the file might have mended.
var errCutShort = errors.New("it ends too soon")

func (e *SyntaxError) Unwrap() error { return e.error }

// Gained returns the entries that a baseline lacks, each once.
func Gained(entries, baseline []Entry) (gained []Entry) {
	known := map[Entry]bool{}
	for _, e := range baseline {
		known[e] = true
	}
	for _, e := range entries {
		if !known[e] {
			known[e], gained = true, append(gained, e)
		}
	}
	return gained
}

// Without returns a file without the given entries. Where one of those took the
// place of an entry of the baseline, that entry is put back.
func (f *Format) Without(content []byte, keys Keys, unwanted []Entry, baseline []byte) ([]byte, error) {
	if _, err := f.Entries(baseline, keys); err != nil {
		baseline = nil
	}
	dropped := map[Entry]bool{}
	for _, e := range unwanted {
		dropped[e] = true
	}
	rewritten, err := f.rewrite(content, keys, func(e Entry) bool { return dropped[e] }, baseline)
	if err != nil {
		return nil, err
	}
	left, err := f.Entries(rewritten, keys)
	if err == nil && slices.ContainsFunc(left, func(e Entry) bool { return dropped[e] }) {
		err = errors.New("an entry could not be taken out")
	}
	return rewritten, err
}
