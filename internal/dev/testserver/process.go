// Package testserver runs real ClickHouse servers and brokers on loopback for
// the tests, the demo and the benchmark. Nothing here is linked into sink.
package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Process is a child whose output goes to a file.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
}

// StartProcess starts cmd and appends its output to logPath. Of the attributes
// that cmd already has, it keeps the user.
func StartProcess(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttributes(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, logPath: logPath, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(p.done)
	}()
	return p, nil
}

// PID is the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends sig; a process that has already ended ignores it.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Stop sends sig and waits for the process to end.
func (p *Process) Stop(sig syscall.Signal) *os.ProcessState {
	p.Signal(sig)
	return p.Wait()
}

// Wait waits for the process to end.
func (p *Process) Wait() *os.ProcessState {
	<-p.done
	return p.cmd.ProcessState
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Log is everything that the process has printed.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// AwaitReady calls probe until it succeeds. It kills a process that does not
// get ready in two minutes.
func (p *Process) AwaitReady(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		attempt, stop := context.WithTimeout(ctx, 2*time.Second)
		err := probe(attempt)
		stop()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(25 * time.Millisecond):
			continue
		case <-p.done:
			err = errors.New("it exited")
		case <-ctx.Done():
			p.Stop(syscall.SIGKILL)
		}
		log := p.Log()
		return fmt.Errorf("%s did not start: %w\n%s", p.cmd.Path, err, log[max(0, len(log)-4000):])
	}
}

// awaitLine waits until the process has printed a text so many times.
func (p *Process) awaitLine(ctx context.Context, text string, times int) error {
	return p.AwaitReady(ctx, func(context.Context) error {
		if strings.Count(p.Log(), text) < times {
			return errors.New("it is still starting")
		}
		return nil
	})
}
