package oci

import (
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/seamwall/seamwall/pkg/internal/host/resolvconf"
)

// dockersResolver is inside each container on a network of the user's.
var dockersResolver = netip.AddrFrom4([4]byte{127, 0, 0, 11})

// resolvers returns those that the container's engine gave it. A file that the
// container could have written counts for nothing: whoever chooses the resolver
// chooses what an allowed name leads to.
func (c *container) resolvers() (servers []netip.Addr, search []string) {
	var mount *specs.Mount
	for i, m := range c.config.Mounts {
		if filepath.Clean(m.Destination) == resolvconf.Path && isBind(m) {
			mount = &c.config.Mounts[i]
		}
	}
	if mount == nil {
		return nil, nil
	}
	path := c.inBundle(mount.Source)
	content := readSmall(path)
	// Both engines write the container's own file anew at each start.
	dockers := engineID.MatchString(c.ID) && strings.HasSuffix(path, "/containers/"+c.ID+"/resolv.conf")
	podmans := engineID.MatchString(c.ID) && strings.HasSuffix(path, "/"+c.ID+"/userdata/resolv.conf")
	if isFresh := (dockers || podmans) && c.Status != specs.StateRunning; !isFresh && !isReadOnly(*mount) {
		return nil, nil
	}
	config := resolvconf.Parse(string(content), "")
	embedded := dockers && slices.Contains(config.Servers, dockersResolver)
	if embedded {
		// It forwards from inside the container's namespace, and so over its link.
		config.Servers = append(config.Servers, forwarders(string(content))...)
	}
	// On any other address of its loopback, the container could listen itself.
	return slices.DeleteFunc(config.Servers, func(a netip.Addr) bool {
		a = a.Unmap().WithZone("")
		return (a.IsLoopback() || a.IsUnspecified()) && (!embedded || a != dockersResolver)
	}), config.Search
}

// forwarders returns the servers that Docker's resolver asks. Before version 26 its file does not say.
func forwarders(content string) (servers []netip.Addr) {
	_, rest, found := strings.Cut(content, "\n# ExtServers: [")
	if !found {
		return resolvconf.Read().Servers
	}
	list, _, _ := strings.Cut(rest, "]")
	for word := range strings.FieldsSeq(list) {
		if addr, err := netip.ParseAddr(word); err == nil { // host(ADDRESS) is asked from the host
			servers = append(servers, addr)
		}
	}
	return servers
}

// readSmall returns the start of a regular file, or nothing.
func readSmall(path string) []byte {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, _ := io.ReadAll(io.LimitReader(f, 1<<16))
	return content
}
