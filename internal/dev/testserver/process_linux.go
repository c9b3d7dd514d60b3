package testserver

import "syscall"

// A test that panics or times out must not leave servers behind. The child has
// its own process group, so that Ctrl-C reaches only the parent, which stops
// its children in order.
func childAttributes(given *syscall.SysProcAttr) *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if given != nil {
		attributes.Credential = given.Credential
	}
	return attributes
}
