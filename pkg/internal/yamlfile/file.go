package yamlfile

import (
	"fmt"
	"io"
	"os"
	"syscall"
)

// ReadFile reads a file of up to MaxSize, and waits for no pipe.
func ReadFile(path string) ([]byte, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() && path != os.DevNull {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	content, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if len(content) > MaxSize {
		return nil, fmt.Errorf("%s is over the limit of 4 MiB", path)
	}
	return content, err
}
