package enforce

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/seamwall/seamwall/pkg/internal/host/network"
	"github.com/seamwall/seamwall/pkg/internal/kernel"
	"github.com/seamwall/seamwall/pkg/internal/task/state"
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

func (t *Task) tag(index int) string { return tagOf(t.host.instance(), t.key, index) }

func untag(l *network.Link, tag string) error {
	err := l.Untag(tag)
	if err == nil && slices.Contains(l.Tags, tag+endedSuffix) {
		err = l.Untag(tag + endedSuffix)
	}
	return err
}

func inKernel(link state.Link) kernel.Link {
	return kernel.Link{Index: link.Index, Sources: link.Sources, Netns: link.Netns, Inner: link.Inner}
}

// attachLink passes over a link that is gone, unless it is fresh to the task.
func (t *Task) attachLink(link state.Link, fresh bool) error {
	l, err := network.ByIndex(link.Index)
	if !fresh && (errors.Is(err, network.ErrNoLink) || err == nil && !slices.Contains(l.Tags, t.tag(link.Index))) {
		return nil
	} else if err != nil {
		return err
	}
	for _, tag := range l.Tags {
		if other := instanceOf(tag); other != "" && other != t.host.instance() {
			return fmt.Errorf("another instance of Seamwall has it, as %s (release it there)", tag)
		}
	}
	if err := l.Tag(t.tag(link.Index)); err != nil {
		return err
	}
	err = t.AddLink(inKernel(link))
	if err == nil && fresh && l.Up {
		err = t.ProveLink(link.Index)
	}
	return err
}

// removeOthersTags keeps earlier tasks from releasing links that are now this one's.
func (t *Task) removeOthersTags(links []state.Link) (err error) {
	for _, link := range links {
		l, gone := network.ByIndex(link.Index)
		if gone != nil {
			continue
		}
		for _, tag := range l.Tags {
			if instanceOf(tag) == "" || tag == t.tag(link.Index) {
				continue
			}
			// Its own task may be removing it too.
			if failed := l.Untag(tag); failed != nil {
				if _, absent := network.Tagged(link.Index, tag); absent == nil {
					err = errors.Join(err, failed)
				}
			}
		}
	}
	return err
}

// markLinksLeft is for a task that has ended.
func (t *Task) markLinksLeft() {
	for _, link := range t.Touched().Links {
		if l, err := network.Tagged(link.Index, t.tag(link.Index)); err == nil {
			_ = l.Tag(t.tag(link.Index) + endedSuffix) // it is mostly being deleted
		}
	}
}
