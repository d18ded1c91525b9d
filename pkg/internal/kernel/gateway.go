package kernel

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf/link"
)

const linkGateway = 1 // its key among the listeners

// SetGateway gives a listener every connection that comes to a namespace for a host's address, whatever
// its port. Once the listener has closed they are refused, so no server of the node's can get one.
func (l *Links) SetGateway(netnsFD int, listenerFD uintptr) error {
	if err := l.k.egress.Listeners.Put(uint64(linkGateway), uint64(listenerFD)); err != nil {
		return err
	}
	attached, err := link.AttachNetNs(netnsFD, l.objects.SwToGateway)
	if err != nil {
		return err
	}
	path := filepath.Join(l.k.pins, "link_gateway")
	_ = os.Remove(path + "-new") // mostly absent
	return errors.Join(attached.Pin(path+"-new"), os.Rename(path+"-new", path), attached.Close())
}
