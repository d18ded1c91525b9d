package task

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/store"
)

// endedSuffix marks, on a second tag, a link that is to be released even if the daemon dies first.
const endedSuffix = "-ended"

var tagSyntax = regexp.MustCompile(`^(seamwall(?:-[0-9a-f]{8})?)-task\d+-\d+(` + endedSuffix + `)?$`)

// tagOf returns the alternative name by which a task knows a link as its own.
func tagOf(instance string, key uint32, index int) string {
	return fmt.Sprintf("%s-task%d-%d", instance, key, index)
}

// instanceOf returns the instance that a tag is of, or "" for another kind of name.
func instanceOf(tag string) string {
	if match := tagSyntax.FindStringSubmatch(tag); match != nil {
		return match[1]
	}
	return ""
}

func (r *Registry) instance() string { return path.Base(r.Cgroup) }

func (t *task) tag(index int) string { return tagOf(t.registry.instance(), t.record.Key, index) }

// addLink passes over a link that is gone, unless it is fresh to the task.
func (t *task) addLink(link store.Link, fresh bool) error {
	l, err := network.ByIndex(link.Index)
	if !fresh && (errors.Is(err, network.ErrNoLink) || err == nil && !slices.Contains(l.Tags, t.tag(link.Index))) {
		return nil
	} else if err != nil {
		return err
	}
	for _, tag := range l.Tags {
		if other := instanceOf(tag); other != "" && other != t.registry.instance() {
			return fmt.Errorf("another instance of Seamwall has it, as %s (release it there)", tag)
		}
	}
	if err := l.Tag(t.tag(link.Index)); err != nil {
		return err
	}
	err = t.guard.AddLink(kernel.Link{Index: link.Index, Sources: link.Sources, Netns: link.Netns, Inner: link.Inner})
	if err == nil && fresh && l.Up {
		err = t.guard.ProveLink(link.Index)
	}
	return err
}

// removeOldTags keeps earlier tasks from releasing links that are now this one's.
func (t *task) removeOldTags(links []store.Link) (err error) {
	for _, link := range links {
		l, gone := network.ByIndex(link.Index)
		if gone != nil {
			continue
		}
		for _, tag := range l.Tags {
			if instanceOf(tag) != "" && tag != t.tag(link.Index) {
				err = errors.Join(err, l.Untag(tag))
			}
		}
	}
	return err
}
