// Package bed is a small internet in two network namespaces with no route out:
// the near one, where the calling process and its tasks live, and a far one with
// resolvers and servers. The tests, the benchmarks and the demo all use it.
package bed

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A Family is the bed's addresses in one version of IP.
type Family struct {
	Name          string
	Node          string // the near namespace's own
	Loopback      string
	OK, Other     string // what ok.test and other.test resolve to
	Resolver      string
	OtherResolver string
	Net           string // holds all the far addresses, and answers TCP on each
	Sandboxes     string // holds the addresses of every Network
	Gateway       string // from the near namespace to the far one
	bits          int
}

// The two families.
var (
	V4       = Family{"ipv4", "198.51.100.1", "127.0.0.1", "203.0.113.10", "203.0.113.20", "203.0.113.53", "203.0.113.54", "203.0.113.0/24", "198.51.100.128/25", "198.51.100.2", 25}
	V6       = Family{"ipv6", "2001:db8::1", "::1", "2001:db8:1::10", "2001:db8:1::20", "2001:db8:1::53", "2001:db8:1::54", "2001:db8:1::/48", "2001:db8:2::/48", "2001:db8::2", 64}
	Families = []Family{V4, V6}
)

const insideVariable = "SEAMWALL_TEST_BED"

// Entered reports whether the program is in namespaces that Again made.
func Entered() bool { return os.Getenv(insideVariable) != "" }

// Claim has New use the machine's own namespaces. It is for a guest, whose services must reach the bed.
func Claim() error { return os.Setenv(insideVariable, "1") }

// Enter calls Again and exits with its status, and so returns only in the new namespaces.
func Enter() {
	if !Entered() {
		os.Exit(Again())
	}
}

// Again runs the program again in network and mount namespaces of its own, and returns its status.
func Again() int {
	if os.Geteuid() != 0 {
		fmt.Fprintln(os.Stderr, "this needs root; run it through make, which calls sudo")
		return 1
	}
	runtime.LockOSThread() // for Pdeathsig
	again := exec.Command("/proc/self/exe", os.Args[1:]...)
	again.Env = append(os.Environ(), insideVariable+"=1")
	again.Stdin, again.Stdout, again.Stderr = os.Stdin, os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL}
	if err := again.Run(); again.ProcessState == nil {
		fmt.Fprintln(os.Stderr, err)
	}
	return again.ProcessState.ExitCode()
}

// A Bed lasts as long as its process.
type Bed struct {
	Dir string // scratch space that every user can read
	DNS *DNS
	Web *Web
	far namespace

	mu       sync.Mutex
	hosts    map[int]bool // the last bytes of addresses that a Network has
	lastHost int
}

// New builds the bed. Call Enter first.
func New() (*Bed, error) {
	if !Entered() {
		return nil, errors.New("the bed must not be built in the machine's own namespaces")
	}
	dir, err := os.MkdirTemp("", "seamwall-bed-")
	if err != nil {
		return nil, err
	}
	b := &Bed{Dir: dir, hosts: map[int]bool{}}
	for _, step := range []func() error{func() error { return os.Chmod(dir, 0o755) }, b.connect, b.mountResolvConf, b.serveDNS, b.serveWeb, b.servePlain} {
		if err := step(); err != nil {
			return nil, errors.Join(err, b.Close())
		}
	}
	return b, nil
}

// Close removes the scratch space.
func (b *Bed) Close() error { return os.RemoveAll(b.Dir) }

// InFar calls f on a thread in the far namespace. Its sockets stay there.
func (b *Bed) InFar(f func() error) error { return b.far.do(f) }

func (b *Bed) connect() error {
	if err := b.InFar(func() error { return nil }); err != nil {
		return err
	}
	pair := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "near", TxQLen: -1}, PeerName: "far", PeerNamespace: netlink.NsFd(b.far)}
	if err := netlink.LinkAdd(pair); err != nil {
		return fmt.Errorf("add a veth: %w", err)
	}
	var w wiring
	w.note(b.InFar(func() error {
		lo, far := w.up("lo"), w.up("far")
		for _, f := range Families {
			_, all, _ := net.ParseCIDR(f.Net)
			w.assign(far, f.Gateway, f.bits)
			for _, ip := range []string{f.OK, f.Other, f.Resolver, f.OtherResolver} {
				w.assign(lo, ip, 8*len(all.IP))
			}
			w.note(netlink.RouteAdd(&netlink.Route{LinkIndex: lo.Attrs().Index, Dst: all, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST}))
			w.route(far, f.Sandboxes, f.Node)
		}
		return nil
	}))
	// These belong to the near namespace.
	w.note(os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0), os.WriteFile("/proc/sys/net/ipv6/conf/all/forwarding", []byte("1"), 0))
	w.up("lo")
	near := w.up("near")
	for _, f := range Families {
		w.assign(near, f.Node, f.bits)
		w.route(near, f.Net, f.Gateway)
	}
	return w.err
}

// ResolvConf is what the bed's /etc/resolv.conf holds at first.
var ResolvConf = fmt.Sprintf("nameserver %s\nnameserver %s\n", V4.Resolver, V6.Resolver)

// SetResolvConf changes /etc/resolv.conf, for the bed's mount namespace alone.
func (b *Bed) SetResolvConf(text string) error {
	return os.WriteFile(filepath.Join(b.Dir, "resolv.conf"), []byte(text), 0o644)
}

func (b *Bed) mountResolvConf() error {
	if err := b.SetResolvConf(ResolvConf); err != nil {
		return err
	}
	// Mounted on the name itself, which may be a link into a /run that a guest lacks.
	tree, err := unix.OpenTree(unix.AT_FDCWD, filepath.Join(b.Dir, "resolv.conf"), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return unix.MoveMount(tree, "", unix.AT_FDCWD, "/etc/resolv.conf", unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// At joins an address and a port.
func At(host string, port int) string { return net.JoinHostPort(host, fmt.Sprint(port)) }
