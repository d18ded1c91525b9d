package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// cost does some work on files a number of times, and prints the median of the nanoseconds that each took.
func cost(work, count string) error {
	n, err := strconv.Atoi(count)
	step := map[string]func(i int) error{
		"open": func(int) error {
			fd, err := unix.Open("file", unix.O_RDONLY, 0)
			if err != nil {
				return err
			}
			return unix.Close(fd)
		},
		"stat":     func(int) error { return unix.Stat("file", new(unix.Stat_t)) },
		"exec":     func(int) error { return forkAndWait("root", "/bin/true") },
		"unpack":   func(int) error { return forkAndWait("", "./busybox", "tar", "xf", "files.tar", "-C", "unpacked") },
		"build":    func(int) error { return forkAndWait("", "./busybox", "sh", "build.sh") },
		"checkout": func(int) error { return forkAndWait("root", "/usr/bin/git", "-C", "/repo", "checkout", "-qf", "b") },
		// These two talk over a pipe each way: the task replaces a config, and the host waits until it may read it.
		"replace": func(int) error {
			_, err := os.Stdin.Read(make([]byte, 1))
			return errors.Join(err, os.WriteFile("config.lock", []byte("[user]\nname = a\n"), 0o644), os.Rename("config.lock", "config"), signal(1))
		},
		"await": func(int) error {
			err := signal(3)
			if err == nil {
				_, err = os.Stdin.Read(make([]byte, 1))
			}
			for tries := 0; err == nil && tries < 100000; tries++ {
				if _, refused := os.ReadFile("config"); refused == nil {
					return nil
				}
				time.Sleep(200 * time.Microsecond)
			}
			return errors.Join(err, errors.New("the config stays refused"))
		},
		"create": func(i int) error {
			_ = os.Mkdir(fmt.Sprint(i/1000), 0o755) // it mostly exists
			return os.WriteFile(fmt.Sprint(i/1000, "/", i), nil, 0o644)
		},
	}[work]
	// Reading the clock must be a small part of what is measured.
	batch := min(n, cmp.Or(map[string]int{"open": 1000, "stat": 1000, "create": 1000}[work], 1))
	var costs []int64
	for i := 0; i < n && err == nil; {
		start := time.Now()
		for end := i + batch; i < end && err == nil; i++ {
			err = step(i)
		}
		costs = append(costs, time.Since(start).Nanoseconds()/int64(batch))
	}
	if slices.Sort(costs); err == nil {
		fmt.Println(costs[len(costs)/2])
	}
	return err
}

func forkAndWait(root string, argv ...string) error {
	pid, err := syscall.ForkExec(argv[0], argv, &syscall.ProcAttr{Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Chroot: root}})
	var status syscall.WaitStatus
	for err == nil {
		if _, err = syscall.Wait4(pid, &status, 0, nil); !errors.Is(err, unix.EINTR) {
			break
		}
		err = nil
	}
	if err == nil && status != 0 {
		err = fmt.Errorf("%s ended with %v", argv[0], status)
	}
	return err
}

func signal(fd int) error {
	_, err := unix.Write(fd, []byte{0})
	return err
}
