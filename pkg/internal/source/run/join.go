package run

import (
	"context"
	"syscall"

	"github.com/seamwall/seamwall/pkg/client"
	"github.com/seamwall/seamwall/pkg/internal/source/run/inside"
)

// JoinCommand is the hidden command that runs Join.
const JoinCommand = "internal-join"

// Join is for a caller without root, who cannot start a process in the task's
// cgroup. It has the daemon move it there, and then becomes the task's first
// program. Its arguments are the instance's folder, the task and that program.
func Join(args []string) int {
	c, err := client.New(args[0])
	if err == nil {
		_, err = c.Join(context.Background(), args[1])
	}
	if err == nil {
		err = syscall.Exec(args[2], args[2:], []string{inside.Variable})
	}
	return inside.Fail(StatusFailed, "enter the task", err)
}
