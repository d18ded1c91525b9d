package run

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/seamwall/seamwall/pkg/internal/cgroup"
)

// A process is the running command, and the wrapper around it if there is one.
type process struct {
	outer   *os.Process
	command *os.Process
	exited  chan int // gets the exit status
}

// start runs Inside under a wrapper, in a cgroup from its first instruction.
func start(wrapper []string, cgroupPath string, s *stdio, l launch) (*process, error) {
	group, _, err := cgroup.Open(cgroupPath)
	if err != nil {
		return nil, err
	}
	defer group.Close()
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer self.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	defer ours.Close()
	defer theirs.Close()
	if err := unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1); err != nil {
		return nil, err
	}

	argv := append(wrapper, fmt.Sprintf("/proc/self/fd/%d", selfFD), InsideCommand)
	cmd := &exec.Cmd{
		// What runs as root gets none of the caller's variables.
		Path: argv[0], Args: argv, Env: []string{},
		Stdin: s.files[0], Stdout: s.files[1], Stderr: s.files[2], ExtraFiles: []*os.File{self, theirs},
		SysProcAttr: &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(group.Fd()), Setsid: len(wrapper) > 0},
	}
	p := &process{exited: make(chan int, 1)}
	started := make(chan error)
	go func() {
		// Bubblewrap dies with the thread that started it, so that thread stays.
		runtime.LockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // the status says it all
			p.exited <- statusOf(cmd.ProcessState)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.outer = cmd.Process
	_ = theirs.Close()

	_ = json.NewEncoder(ours).Encode(l) // if this fails, so does the next step
	pid, err := receivePID(pair[0])
	if err != nil {
		_ = p.outer.Kill()
		<-p.exited
		return nil, errors.New("the sandbox did not start")
	}
	p.command, err = os.FindProcess(pid)
	return p, err
}

func receivePID(socket int) (int, error) {
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	n, size, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, 0)
	for errors.Is(err, unix.EINTR) {
		n, size, _, _, err = unix.Recvmsg(socket, make([]byte, 1), control, 0)
	}
	messages, _ := unix.ParseSocketControlMessage(control[:size])
	if err != nil || n == 0 || len(messages) == 0 {
		return 0, errors.Join(err, os.ErrProcessDone)
	}
	sender, err := unix.ParseUnixCredentials(&messages[0])
	if err != nil {
		return 0, err
	}
	return int(sender.Pid), nil
}

func statusOf(state *os.ProcessState) int {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// signal passes on a signal. One that a terminal would send goes to the whole group.
func (p *process) signal(sig os.Signal) {
	switch sig {
	case unix.SIGINT, unix.SIGQUIT, unix.SIGHUP:
		if p.command.Signal(unix.Signal(0)) == nil {
			_ = unix.Kill(-p.command.Pid, sig.(unix.Signal))
		}
	default:
		_ = p.command.Signal(sig) // it may have just exited
	}
}
