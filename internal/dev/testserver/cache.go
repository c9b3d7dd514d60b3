package testserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

// cacheRoot returns the folder that all test processes share, and makes it if it is missing.
func cacheRoot() (string, error) {
	root := os.Getenv("CHSINK_CACHE")
	if root == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("%w; set CHSINK_CACHE to a folder for downloads", err)
		}
		root = filepath.Join(base, "chsink")
	}
	return root, os.MkdirAll(root, 0o750)
}

// cached returns the cache folder with the given name, calling fill to make it
// if it is missing. Test binaries run side by side, so a lock guards the fill.
func cached(name string, fill func(dir string) error) (string, error) {
	root, err := cacheRoot()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, name)
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	fmt.Fprintf(os.Stderr, "fetching %s into %s (once)\n", name, root)
	partial := dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := os.Mkdir(partial, 0o750); err != nil {
		return "", err
	}
	if err := fill(partial); err != nil {
		return "", err
	}
	return dir, os.Rename(partial, dir)
}

// require names a missing prerequisite and what it is for.
func require(program, install, purpose string) error {
	if _, err := exec.LookPath(program); err != nil {
		return fmt.Errorf("%s is not on PATH: install %s, which is needed to %s", program, install, purpose)
	}
	return nil
}

func run(cmd *exec.Cmd, dir string) error {
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

// Build compiles a command of this module to path. The binary is static, like a
// released one, unless the flags have -race, which needs cgo. Profile-guided
// optimisation compiles every dependency again, so it is off unless they ask for it.
func Build(ctx context.Context, pkg, path string, flags ...string) error {
	cmd := exec.CommandContext(ctx, "go", slices.Concat([]string{"build", "-pgo=off"}, flags, []string{"-o", path, pkg})...)
	if !slices.Contains(flags, "-race") {
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	}
	return run(cmd, "")
}
