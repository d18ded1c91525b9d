// Package process tells a process from a later one with its number.
package process

import (
	"bytes"
	"fmt"
	"os"
)

// BirthOf returns when a running process started, in the kernel's ticks.
func BirthOf(pid int32) (string, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "", err
	}
	// The name before these fields may hold anything, so count from its end.
	const state, startTime = 0, 19
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startTime || string(fields[state]) == "Z" {
		return "", os.ErrNotExist
	}
	return string(fields[startTime]), nil
}
