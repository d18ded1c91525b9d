package daemon

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/event"
	"github.com/seamwall/seamwall/pkg/internal/cgroup"
)

// A caller is the process at the other end of an API connection.
type caller struct {
	*event.Actor
	refusal error
}

type callerKey struct{}

func callerOf(ctx context.Context) caller {
	if c, ok := ctx.Value(callerKey{}).(caller); ok {
		return c
	}
	return caller{refusal: errors.New("the caller is unknown")}
}

func (a *api) identify(ctx context.Context, conn net.Conn) context.Context {
	var c caller
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { c.Actor, c.refusal = vet(int(fd)) })
	}
	if err != nil {
		c.refusal = err
	}
	return context.WithValue(ctx, callerKey{}, c)
}

// vet admits root, unless it is inside a task of any instance.
func vet(socket int) (*event.Actor, error) {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return nil, err
	}
	if peer.Uid != 0 {
		return nil, errors.New("the API is for root only")
	}
	group, err := cgroup.Of(peer.Pid)
	if err != nil {
		return nil, fmt.Errorf("cannot tell whether the caller is inside a task: %w", err)
	}
	if top, _, _ := strings.Cut(strings.TrimPrefix(group, "/"), "/task-"); strings.Contains(group, "/task-") && strings.HasPrefix(top, "seamwall") {
		return nil, errors.New("the API cannot be used from inside a task")
	}
	// From Linux 6.5 the kernel can show that the pid was not reused meanwhile.
	if pidfd, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PEERPIDFD); err == nil {
		defer unix.Close(pidfd)
		if unix.PidfdSendSignal(pidfd, 0, nil, 0) != nil {
			return nil, errors.New("the caller has exited")
		}
	} else if !errors.Is(err, unix.ENOPROTOOPT) {
		return nil, errors.New("the caller has exited")
	}
	return actorOf(peer.Pid, peer.Uid), nil
}

func actorOf(pid int32, uid uint32) *event.Actor {
	actor := &event.Actor{UID: uid, PID: pid}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/loginuid", pid)) // absent without CONFIG_AUDIT
	if login, err := strconv.ParseUint(string(text), 10, 32); err == nil && login != math.MaxUint32 {
		actor.LoginUID = new(uint32(login))
	}
	return actor
}

// sharesNetwork reports whether a process is in the daemon's network namespace.
func sharesNetwork(pid int32) bool {
	theirs, err1 := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid))
	ours, err2 := os.Readlink("/proc/self/ns/net")
	return err1 == nil && err2 == nil && theirs == ours
}
