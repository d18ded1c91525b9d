package kernel

import (
	"encoding/binary"
	"errors"
	"strings"
)

// The hashes here are those of bpf/handoff/catalogue.h.
const (
	fnvBasis  = 0xcbf29ce484222325
	fnvPrime  = 0x100000001b3
	golden    = 0x9e3779b97f4a7c15
	watchBits = 20
)

// Consumers is a set of programs, with a bit for each from the lowest up.
type Consumers uint64

// How a program takes a script. These go with its bit.
const (
	TakesOperand  Consumers = 1 << 63
	SourcesByStat Consumers = 1 << 62
	SourcesByDup  Consumers = 1 << 61
	Carries       Consumers = 1 << 60 // it keeps content in a store of its own, as git does
	Builds        Consumers = 1 << 59 // what it writes is never a copy of what it has read
)

// A Pattern is the end of a path: up to two folders, and then a name that may be
// *, *.extension or stem.*.
type Pattern string

// A Meaning says for which consumers a pattern's files are of each use.
type Meaning struct {
	Config, Startup, Script Consumers
	Kind                    uint32 // of config
	// Entry are those of Script for which it is a startup file, unless a person has started them.
	Entry Consumers
	// Common says that the name is mostly that of other things.
	Common bool
}

func hashName(name string) uint64 {
	hash := uint64(fnvBasis)
	for _, c := range []byte(name) {
		hash = (hash ^ uint64(c|0x20)) * fnvPrime
	}
	return hash
}

func mix(hash, more uint64) uint64 {
	hash = (hash ^ more) * golden
	return hash ^ hash>>32
}

// split returns the folders from the inside out, and what is given of the name.
func (p Pattern) split() (folders []string, part handoffPart, text string) {
	names := strings.Split(string(p), "/")
	for i := len(names) - 2; i >= 0; i-- {
		folders = append(folders, names[i])
	}
	switch name := names[len(names)-1]; {
	case name == "*":
		return folders, handoffPartPART_NONE, ""
	case strings.HasPrefix(name, "*."):
		return folders, handoffPartPART_EXTENSION, name[1:]
	case strings.HasSuffix(name, ".*"):
		return folders, handoffPartPART_STEM, name[:len(name)-2]
	default:
		return folders, handoffPartPART_NAME, name
	}
}

func partKey(part handoffPart, text string) uint64 {
	if part == handoffPartPART_NONE {
		return mix(mix(golden, uint64(part)), 0)
	}
	return mix(mix(golden, uint64(part)), hashName(text))
}

// addPattern returns the keys that it wrote.
func (h *Handoff) addPattern(p Pattern, m Meaning) (keys []uint64, err error) {
	folders, part, text := p.split()
	key, unasked := partKey(part, text), m.Config|m.Startup != 0 && !m.Common
	for _, folder := range folders {
		if key = mix(key, hashName(folder)); unasked {
			keys = append(keys, partKey(handoffPartPART_FOLDER, folder))
			err = errors.Join(err, h.objects.Patterns.Put(keys[len(keys)-1], &handoffPattern{}))
		}
	}
	if unasked || m.Entry != 0 {
		err = errors.Join(err, h.Watch(p))
	}
	if m.Entry != 0 {
		err = errors.Join(err, h.objects.Tools.Put(key, uint64(m.Entry)))
	}
	value := handoffPattern{Config: uint64(m.Config), Startup: uint64(m.Startup), Script: uint64(m.Script), Kind: m.Kind, Common: flag(m.Common), Entry: flag(m.Entry != 0)}
	return append(keys, key), errors.Join(err, h.objects.Patterns.Put(key, &value))
}

// AddPattern adds to what SetCatalogue gave.
func (h *Handoff) AddPattern(p Pattern, m Meaning) error {
	_, err := h.addPattern(p, m)
	return err
}

// SetCatalogue replaces the programs' catalogue. A program's name is the letters that it begins with.
func (h *Handoff) SetCatalogue(programs map[string]Consumers, patterns map[Pattern]Meaning) error {
	kept := map[uint64]bool{}
	for name, consumers := range programs {
		kept[hashName(name)] = true
		if err := h.objects.Programs.Put(hashName(name), uint64(consumers)); err != nil {
			return err
		}
	}
	for pattern, meaning := range patterns {
		keys, err := h.addPattern(pattern, meaning)
		if err != nil {
			return err
		}
		for _, key := range keys {
			kept[key] = true
		}
	}
	stale := func(key *uint64) bool { return !kept[*key] }
	return errors.Join(removeWhere(h.objects.Programs, stale), removeWhere(h.objects.Patterns, stale), removeWhere(h.objects.Tools, stale))
}

// tail returns the last 8 bytes of a name, or all of a shorter one in the high bytes.
func tail(name string) uint64 {
	padded := append(make([]byte, 8), name...)
	return binary.LittleEndian.Uint64(padded[len(name):])
}

// Watch has the daemon told when a task writes a file that matches, and for some others.
func (h *Handoff) Watch(p Pattern) error {
	folders, part, text := p.split()
	const enough = 4 // bytes of an extension or a stem
	switch {
	case part == handoffPartPART_NAME:
		return h.WatchName(text)
	case len(folders) > 1:
		return errors.Join(h.watch(tail(folders[0]), handoffPartPART_NONE), h.watch(tail(folders[1]), handoffPartPART_OUTER_FOLDER))
	case len(folders) > 0:
		return h.watch(tail(folders[0]), handoffPartPART_FOLDER)
	case len(text) < enough:
		return nil // such a file is judged at its first use
	case part == handoffPartPART_EXTENSION:
		return h.watch(tail(text)>>32, part)
	default:
		return h.watch(uint64(binary.LittleEndian.Uint32([]byte(text))), part)
	}
}

// WatchName is Watch for one name, in which a * is just that.
func (h *Handoff) WatchName(name string) error { return h.watch(tail(name), handoffPartPART_NAME) }

func (h *Handoff) watch(word uint64, part handoffPart) error {
	bit := ((word | 0x2020202020202020) + uint64(part)) * golden >> (64 - watchBits)
	h.watching.Lock()
	defer h.watching.Unlock()
	var bits uint64
	if err := h.objects.Watches.Lookup(uint32(bit/64), &bits); err != nil || bits>>(bit%64)&1 != 0 {
		return err
	}
	return h.objects.Watches.Put(uint32(bit/64), bits|1<<(bit%64))
}
