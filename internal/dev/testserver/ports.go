package testserver

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// The servers' ports lie below the kernel's ephemeral range, so that no outgoing connection takes
// one while its server restarts.
const firstPort, portCount = 12000, 20000

// FreeAddress finds a loopback address that nothing listens on, and that no other test has been given.
func FreeAddress() (string, error) {
	port, err := freePorts(1)
	return loopback(port), err
}

// freePorts returns the first of so many free ports in a row.
//
// A server binds its port only seconds after it has been given it, and until then the port looks
// free. So all processes take their ports in turn, from one counter in a locked file.
func freePorts(count int) (first int, err error) {
	root, err := cacheRoot()
	if err != nil {
		return 0, err
	}
	counter, err := os.OpenFile(filepath.Join(root, "next-port"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return 0, err
	}
	defer counter.Close()
	if err := syscall.Flock(int(counter.Fd()), syscall.LOCK_EX); err != nil {
		return 0, err
	}

	var next int
	if _, err := fmt.Fscan(counter, &next); err != nil {
		next = rand.IntN(portCount) // the file is new
	}
	for range portCount {
		first = firstPort + next%portCount
		next += count
		if areFree(first, count) {
			_, err := counter.WriteAt(fmt.Appendf(nil, "%5d", next%portCount), 0)
			return first, err
		}
	}
	return 0, errors.New("no free port on loopback")
}

func areFree(first, count int) bool {
	for port := first; port < first+count; port++ {
		listener, err := net.Listen("tcp", loopback(port))
		if err != nil || listener.Close() != nil {
			return false
		}
	}
	return true
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func portOf(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}
