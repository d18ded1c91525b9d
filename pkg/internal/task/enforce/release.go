package enforce

import (
	"errors"
	"strings"

	"github.com/seamwall/seamwall/pkg/internal/egress/transport/firewall"
	"github.com/seamwall/seamwall/pkg/internal/host/cgroup"
	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
	"github.com/seamwall/seamwall/pkg/internal/task/survey"
)

// release takes the programs off those of a task's cgroups and links that still exist.
func release(instance string, key uint32, a *state.Attachment) error {
	err := eachCgroup(a, func(g *cgroup.Group) error { return kernel.ReleaseCgroup(g.FD()) })
	for _, link := range a.Links {
		err = errors.Join(err, releaseLink(link.Index, tagOf(instance, key, link.Index)))
	}
	return err
}

func releaseLink(index int, tag string) error {
	l, err := network.Tagged(index, tag)
	if err == nil {
		err = kernel.ReleaseLink(index)
	}
	if err == nil {
		err = untag(l, tag)
	}
	if _, absent := network.ByIndex(index); errors.Is(err, network.ErrNoLink) || errors.Is(absent, network.ErrNoLink) {
		return nil
	}
	return err
}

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

// ReleaseLinks takes an instance's programs off every link, where no daemon runs.
func ReleaseLinks(instance string) error { return releaseTagged(instance, "") }

// Release leaves an attached task unenforced, where no daemon runs.
func Release(instance string, record *state.Task) error {
	err := release(instance, record.Key, record.Attached)
	if record.State != "" {
		err = errors.Join(err, eachCgroup(record.Attached, (*cgroup.Group).Thaw))
	}
	return errors.Join(err, RemoveTables(instance, record))
}

// RemoveTables removes an instance's firewall table from a task's own namespaces, where no daemon runs.
func RemoveTables(instance string, record *state.Task) (err error) {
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
