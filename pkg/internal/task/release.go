package task

import (
	"errors"
	"slices"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/egress/transport/firewall"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
	"github.com/seamwall/seamwall/pkg/internal/task/survey"
)

// releaseParts takes the programs off those of a task's cgroups and links that still exist.
func releaseParts(instance string, key uint32, a *store.Attachment) (err error) {
	for _, c := range a.Cgroups {
		_, failed := cgroup.With(c.Path, c.ID, func(g *cgroup.Group) error { return kernel.ReleaseCgroup(g.FD()) })
		err = errors.Join(err, failed)
	}
	for _, link := range a.Links {
		err = errors.Join(err, releaseLink(link.Index, tagOf(instance, key, link.Index)))
	}
	return err
}

func releaseLink(index int, tag string) error {
	l, err := network.Tagged(index, tag)
	if err == nil {
		if err = kernel.ReleaseLink(index); err == nil {
			err = l.Untag(tag)
		}
		if err == nil && slices.Contains(l.Tags, tag+endedSuffix) {
			err = l.Untag(tag + endedSuffix)
		}
	}
	if _, absent := network.ByIndex(index); errors.Is(err, network.ErrNoLink) || errors.Is(absent, network.ErrNoLink) {
		return nil
	}
	return err
}

// noteLinksLeft is for a task that has ended.
func (t *task) noteLinksLeft() {
	for _, link := range t.record.Attached.Clone().Links {
		if l, err := network.Tagged(link.Index, t.tag(link.Index)); err == nil {
			_ = l.Tag(t.tag(link.Index) + endedSuffix) // it is mostly being deleted
		}
	}
}

func releaseEnded(instance string) error { return releaseTagged(instance, endedSuffix) }

// releaseLinksLeft is for a container whose network outlasts it, and may serve another.
func (t *task) releaseLinksLeft() error {
	if t.record.Attached == nil {
		return nil
	}
	r := t.registry
	r.attaching.Lock()
	defer r.attaching.Unlock()
	return releaseParts(r.instance(), t.record.Key, &store.Attachment{Links: t.record.Attached.Links})
}

// ReleaseLinks takes an instance's programs off every link, where no daemon runs.
func ReleaseLinks(instance string) error { return releaseTagged(instance, "") }

func releaseTagged(instance, suffix string) error {
	links, err := network.Links()
	for _, l := range links {
		for _, tag := range l.Tags {
			if own, found := strings.CutSuffix(tag, suffix); found && instanceOf(tag) == instance {
				err = errors.Join(err, releaseLink(l.Index, own))
			}
		}
	}
	return err
}

// ReleaseAttached leaves the attached tasks in a store unenforced, where no daemon runs, and returns how many there were.
func ReleaseAttached(instance string, s *store.Store) (released int, err error) {
	records, err := s.Live()
	bootID, failed := readBootID()
	if err != nil || failed != nil {
		return 0, errors.Join(err, failed)
	}
	for _, record := range records {
		if record.Attached == nil || record.BootID != bootID {
			continue
		}
		failed := releaseParts(instance, record.Key, record.Attached)
		if t := (&task{record: record}); record.State != "" {
			failed = errors.Join(failed, t.eachCgroup((*cgroup.Group).Thaw))
		}
		if failed = errors.Join(failed, RemoveTables(instance, record)); failed == nil { // so that the next daemon ends it
			record.BootID, released = "", released+1
			failed = s.Update(record)
		}
		err = errors.Join(err, failed)
	}
	return released, err
}

// RemoveTables removes an instance's firewall table from a task's own namespaces, where no daemon runs.
func RemoveTables(instance string, record *store.Task) (err error) {
	for _, known := range record.Attached.Clone().Namespaces {
		if !known.Served {
			continue
		}
		if ns, found := survey.Reopen(record.Attached, known); found {
			err = errors.Join(err, ns.Do(func() error { return firewall.Remove(instance) }))
			ns.Close()
		}
	}
	return err
}
