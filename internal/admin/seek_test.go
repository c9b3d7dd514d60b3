package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"chsink/internal/status"
)

// instance is a daemon that holds the partition of its own name, and notes the commands that it gets.
type instance struct {
	Controller
	name    string
	members []string
	total   int

	mapping           status.Mapping
	unconfirmed       string
	pauseErr, seekErr error

	mu       sync.Mutex
	commands []string
}

func (i *instance) note(command string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.commands = append(i.commands, command)
}

func (i *instance) expect(t *testing.T, want string) {
	t.Helper()
	i.mu.Lock()
	defer i.mu.Unlock()
	if got := strings.Join(i.commands, " "); got != want {
		t.Errorf("instance %s got the commands %q, want %q", i.name, got, want)
	}
}

func (i *instance) Token() string { return "" }

func (i *instance) Status() status.Status {
	return status.Status{Mappings: []status.Mapping{{Name: "other", PausedByCommand: true}, i.mapping}}
}

func (i *instance) Pause(context.Context, string) (Paused, error) {
	i.note("pause")
	return Paused{Unconfirmed: i.unconfirmed}, i.pauseErr
}

func (i *instance) Unpause(string) error {
	i.note("unpause")
	return nil
}

func (i *instance) Resume(string) (Resumed, error) {
	i.note("resume")
	return Resumed{NotPaused: i.mapping.State != status.Paused}, nil
}

func (i *instance) Membership(context.Context, Seek) (Membership, error) {
	return Membership{Self: i.name, Members: i.members, Held: 1, Total: i.total}, nil
}

func (i *instance) Seek(context.Context, Seek) ([]status.Partition, error) {
	i.note("seek")
	return []status.Partition{{Partition: i.name}}, i.seekErr
}

// fleetOf serves the instances as one group, with any members that they list already.
func fleetOf(t *testing.T, instances ...*instance) *Fleet {
	t.Helper()
	var addresses []string
	for n, i := range instances {
		i.name = fmt.Sprint(n)
		i.mapping.Name = "orders"
		i.total = len(instances)
		for member := range instances {
			i.members = append(i.members, fmt.Sprint(member))
		}

		server := httptest.NewServer(NewHandler(i, NewMetrics().Collector(i.Status), ComesFromLoopback))
		t.Cleanup(server.Close)
		addresses = append(addresses, server.URL)
	}

	fleet, err := NewFleet(t.Context(), addresses, "")
	if err != nil {
		t.Fatal(err)
	}
	return fleet
}

// seek expects so many partitions to move, and an error with that text, or none if it is empty.
func seek(t *testing.T, fleet *Fleet, to string, wantMoved int, wantErr string) {
	t.Helper()
	moved, err := fleet.Seek(t.Context(), Seek{Mapping: "orders", To: to})
	if len(moved) != wantMoved || (err == nil) != (wantErr == "") || !strings.Contains(fmt.Sprint(err), wantErr) {
		t.Errorf("got %v, %v; want %d partitions and the error %q", moved, err, wantMoved, wantErr)
	}
}

func TestSeekUndoesOnlyItsOwnPauses(t *testing.T) {
	running := &instance{}
	selfPaused := &instance{mapping: status.Mapping{State: status.Paused}}
	pausedByCommand := &instance{mapping: status.Mapping{State: status.Paused, PausedByCommand: true}}
	seek(t, fleetOf(t, running, selfPaused, pausedByCommand), "earliest", 3, "")

	running.expect(t, "pause seek unpause")
	selfPaused.expect(t, "pause seek unpause")
	pausedByCommand.expect(t, "pause seek")
}

func TestSeekNeverResumesAnInstanceWhosePauseFailed(t *testing.T) {
	running := &instance{}
	selfPaused := &instance{mapping: status.Mapping{State: status.Paused}, pauseErr: errors.New("out of order")}
	seek(t, fleetOf(t, running, selfPaused), "earliest", 0, "out of order")

	running.expect(t, "pause unpause")
	selfPaused.expect(t, "pause unpause")
}

func TestSeekThatMovesOnlySomeLeavesAllPaused(t *testing.T) {
	moving, failing := &instance{}, &instance{seekErr: errors.New("out of order")}
	seek(t, fleetOf(t, moving, failing), "latest", 1, "the mapping stays paused")

	moving.expect(t, "pause seek")
	failing.expect(t, "pause seek")
}

func TestSeekRefusesBeforeItPauses(t *testing.T) {
	first := &instance{}
	fleet := fleetOf(t, first, &instance{})
	seek(t, fleet, "someday", 0, "is not earliest, latest")
	seek(t, fleet, "7", 0, "an offset belongs to one partition, but there are 2")
	first.expect(t, "")

	withStranger := &instance{members: []string{"stranger"}}
	seek(t, fleetOf(t, withStranger), "earliest", 0, "that would undo the move: stranger")
	withStranger.expect(t, "")
}

func TestUnconfirmedMessagesFailAPauseButNotASeek(t *testing.T) {
	stuck := &instance{unconfirmed: "ClickHouse is away"}
	fleet := fleetOf(t, &instance{}, stuck)

	err := fleet.Pause(t.Context(), "orders")
	if text := fmt.Sprint(err); strings.Count(text, "it is paused, but") != 1 || !strings.Contains(text, stuck.unconfirmed) {
		t.Errorf("the pause gave %v", err)
	}
	stuck.expect(t, "pause")

	seek(t, fleet, "earliest", 2, "")
}

func TestResumeConsents(t *testing.T) {
	selfPaused := &instance{mapping: status.Mapping{State: status.Paused}}
	if resumed, err := fleetOf(t, selfPaused, &instance{}).Resume(t.Context(), "orders"); resumed != 1 || err != nil {
		t.Fatalf("it has resumed %d: %v", resumed, err)
	}
	selfPaused.expect(t, "resume")
}
