package state

import (
	"net/netip"
	"slices"
	"strings"
)

// An Attachment is what a task is made of, where that existed before it did.
type Attachment struct {
	Cgroups    []Cgroup    `json:"cgroups,omitempty"`
	Links      []Link      `json:"links,omitempty"`
	Namespaces []Namespace `json:"namespaces,omitempty"`
	Container  bool        `json:"container,omitempty"` // it ends with its last process
	Warnings   []string    `json:"warnings,omitempty"`
}

// A Cgroup is known by its id, as its path can be used again.
type Cgroup struct {
	Path string `json:"path"`
	ID   uint64 `json:"id"`
}

// A Link is the node's end of a veth or tap.
type Link struct {
	Index   int            `json:"index"`
	Name    string         `json:"name"`
	Sources []netip.Prefix `json:"sources,omitempty"` // that the task may send from
	// The other end of a veth, if it was found: its namespace's cookie, and its index there.
	Netns uint64 `json:"netns,omitempty"`
	Inner int    `json:"inner,omitempty"`
}

// A Namespace is one of the task's network namespaces, other than the node's.
type Namespace struct {
	Cookie uint64 `json:"cookie"`
	Inode  uint64 `json:"inode"`
	Served bool   `json:"site,omitempty"` // the daemon serves the task's sockets inside it
	// Every veth that comes to lead to an Own namespace is the task's. Links name it by its ID.
	Own bool `json:"own,omitempty"`
	ID  int  `json:"id,omitempty"`
}

// Clone returns a copy whose lists can be changed. Of nil, that is an empty one.
func (a *Attachment) Clone() *Attachment {
	if a == nil {
		return new(Attachment)
	}
	return &Attachment{slices.Clone(a.Cgroups), slices.Clone(a.Links), slices.Clone(a.Namespaces), a.Container, slices.Clone(a.Warnings)}
}

// Without returns a copy that lacks the cgroups and links of another.
func (a *Attachment) Without(other *Attachment) *Attachment {
	left, other := a.Clone(), other.Clone()
	left.Cgroups = slices.DeleteFunc(left.Cgroups, func(c Cgroup) bool { return slices.Contains(other.Cgroups, c) })
	left.Links = slices.DeleteFunc(left.Links, func(l Link) bool { return other.Link(l.Index) != nil })
	return left
}

// With returns a copy that also has the cgroups and links of another.
func (a *Attachment) With(other *Attachment) *Attachment {
	both := a.Clone()
	both.Cgroups = append(both.Cgroups, other.Without(a).Cgroups...)
	for _, link := range other.Clone().Links {
		both.PutLink(link)
	}
	return both
}

// Link returns the link with an index, or nil.
func (a *Attachment) Link(index int) *Link {
	if i := slices.IndexFunc(a.Links, func(l Link) bool { return l.Index == index }); i >= 0 {
		return &a.Links[i]
	}
	return nil
}

// PutLink adds a link, or replaces the one with its index.
func (a *Attachment) PutLink(link Link) {
	if old := a.Link(link.Index); old != nil {
		*old = link
	} else {
		a.Links = append(a.Links, link)
	}
}

// IsEmpty reports whether it has neither a cgroup nor a link.
func (a *Attachment) IsEmpty() bool { return a == nil || len(a.Cgroups)+len(a.Links) == 0 }

// String lists the cgroups and links, for the log.
func (a *Attachment) String() string {
	a = a.Clone()
	var names []string
	for _, c := range a.Cgroups {
		names = append(names, "cgroup "+c.Path)
	}
	for _, link := range a.Links {
		names = append(names, "interface "+link.Name)
	}
	return strings.Join(names, ", ")
}
