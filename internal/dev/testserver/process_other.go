//go:build !linux

package testserver

import "syscall"

// Without Linux's parent-death signal the child stays in the parent's process
// group, where Ctrl-C reaches it.
func childAttributes(given *syscall.SysProcAttr) *syscall.SysProcAttr { return given }
