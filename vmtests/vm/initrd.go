package vm

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/seamwall/seamwall/vmtests/debian"
)

//go:embed init.sh
var initScript []byte

// writeInitrd packs busybox, the init script and the modules that the 9p root
// needs, and any more, into dir, and returns the archive's path.
func (k *Kernel) writeInitrd(ctx context.Context, dir string, more ...string) (string, error) {
	tree := filepath.Join(dir, "initrd")
	busybox, err := os.ReadFile("/bin/busybox")
	if err != nil {
		return "", fmt.Errorf("%w (install busybox-static)", err)
	}
	err = errors.Join(
		os.MkdirAll(filepath.Join(tree, "bin"), 0o755),
		os.MkdirAll(filepath.Join(tree, "modules"), 0o755),
		os.WriteFile(filepath.Join(tree, "bin", "busybox"), busybox, 0o755),
		os.WriteFile(filepath.Join(tree, "init"), initScript, 0o755))
	if err != nil {
		return "", err
	}

	plan, err := debian.Output(ctx, "", "modprobe", append([]string{"-d", k.dir, "-S", k.Release, "--show-depends", "-a", "virtio_pci", "9pnet_virtio", "9p"}, more...)...)
	if err != nil {
		return "", err
	}
	seen := map[string]bool{}
	for line := range strings.Lines(plan) {
		fields := strings.Fields(line)
		if len(fields) < 2 || fields[0] != "insmod" || seen[fields[1]] {
			continue
		}
		seen[fields[1]] = true
		module, err := debian.Output(ctx, "", "xz", "--decompress", "--stdout", "--force", fields[1])
		if err != nil {
			return "", err
		}
		// The init script loads them in the order of their names.
		name := filepath.Join(tree, "modules", fmt.Sprintf("%02d.ko", len(seen)))
		if err := os.WriteFile(name, []byte(module), 0o644); err != nil {
			return "", err
		}
	}
	_, err = debian.Output(ctx, tree, "sh", "-c", "find . | /bin/busybox cpio -o -H newc >../initrd.cpio")
	return filepath.Join(dir, "initrd.cpio"), err
}
