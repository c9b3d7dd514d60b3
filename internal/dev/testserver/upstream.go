package testserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// nobody is the id of the user, and of the group, that own no files.
const nobody = 65534

// Upstream is a PostgreSQL or MariaDB server whose changes Debezium can read.
type Upstream struct {
	Address string
	// Schema is the part of a topic's name between Debezium's prefix and the table.
	Schema string

	process *Process
	dir     string
	// owner is the user that the server runs as, or nil for the current one.
	owner *syscall.Credential
	// stopSignal ends the server at once, and leaves nothing of it behind.
	stopSignal syscall.Signal
	// client is the command line of a program that runs the SQL on its input.
	client []string
	// connector has the properties with which Debezium reaches the server.
	connector []string
}

// newUpstream chooses an address and makes a folder. Neither server runs as root, so root gives the
// folder to nobody. That user could not enter a test's own folder.
func newUpstream(schema string, stopSignal syscall.Signal) (*Upstream, error) {
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "chsink-upstream-")
	if err != nil {
		return nil, err
	}

	u := &Upstream{Address: address, Schema: schema, dir: dir, stopSignal: stopSignal}
	if os.Geteuid() != 0 {
		return u, nil
	}

	u.owner = &syscall.Credential{Uid: nobody, Gid: nobody}
	if err := os.Chown(dir, nobody, nobody); err != nil {
		u.Close()
		return nil, err
	}
	return u, nil
}

// command makes a command that runs in the server's folder, as its owner.
func (u *Upstream) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = u.dir
	cmd.Env = cleanEnvironment()
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: u.owner}
	return cmd
}

// cleanEnvironment lacks variables like PGHOSTADDR, which would lead a client to another server.
func cleanEnvironment() []string {
	return []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C", "TZ=UTC"}
}

// start runs the command that makes the data files, and then the server. It closes u if it fails.
func (u *Upstream) start(ctx context.Context, initialize, serve *exec.Cmd) (err error) {
	defer func() {
		if err != nil {
			u.Close()
		}
	}()

	if err := run(initialize, u.dir); err != nil {
		return err
	}
	u.process, err = StartProcess(serve, filepath.Join(u.dir, "server.log"))
	if err != nil {
		return err
	}

	return u.process.AwaitReady(ctx, func(ctx context.Context) error {
		_, err := u.Run(ctx, "SELECT 1;")
		return err
	})
}

// Run runs statements in a session of their own, and stops at the first that fails.
// It returns a line for each row, with tabs between the values, and NULL for a null.
func (u *Upstream) Run(ctx context.Context, script string) (string, error) {
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, u.client[0], u.client[1:]...)
	cmd.Env = cleanEnvironment()
	cmd.Stdin = strings.NewReader(script)
	cmd.Stderr = &complaints

	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%.2000s", filepath.Base(u.client[0]), err, complaints.String())
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

// Close ends the server and removes its data.
func (u *Upstream) Close() {
	if u.process != nil {
		u.process.Stop(u.stopSignal)
	}
	_ = os.RemoveAll(u.dir) // what is left is in the temporary folder
}
