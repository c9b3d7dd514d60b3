package cluster

import (
	"fmt"
	"time"

	"chsink/internal/table"
)

const (
	// LeastWindow is the number of inserted parts that a table must remember for exactly-once.
	LeastWindow = 1_000
	// AdvisedWindow is the number that a remedy proposes, and that a created table gets.
	AdvisedWindow = 10_000

	// WindowTimeSetting names the setting that says for how long a replicated table remembers a part.
	WindowTimeSetting = "replicated_deduplication_window_seconds"
	// TrustedAge is the age up to which a batch is sent again without a look at the table's window.
	TrustedAge = time.Minute
	// LeastWindowTime covers a batch of that age, and the usual timeout of its insert.
	LeastWindowTime = TrustedAge + DefaultInsertTimeout
	// AdvisedWindowTime is to that time what AdvisedWindow is to the number.
	AdvisedWindowTime = 7 * 24 * time.Hour
)

// WindowSetting names the table setting that says how many inserted parts a table remembers.
func WindowSetting(replicated bool) string {
	if replicated {
		return "replicated_deduplication_window"
	}
	return "non_replicated_deduplication_window"
}

// CheckWindow returns a fault, with its remedy, if a table remembers too few inserted parts
// for exactly-once.
func CheckWindow(name table.Name, window int, replicated bool) error {
	if window >= LeastWindow {
		return nil
	}
	return fmt.Errorf("%s remembers %d inserted parts, and exactly_once needs %d or more; run: ALTER TABLE %s MODIFY SETTING %s = %d",
		name, window, LeastWindow, name.SQL(), WindowSetting(replicated), AdvisedWindow)
}

// CheckWindowTime returns a fault, with its remedy, if a replicated table forgets inserted parts
// too soon for exactly-once.
func CheckWindowTime(name table.Name, limit time.Duration) error {
	if limit >= LeastWindowTime {
		return nil
	}
	return fmt.Errorf("%s remembers inserted parts for %v, and exactly_once needs %v or more; run: ALTER TABLE %s MODIFY SETTING %s = %d",
		name, limit, LeastWindowTime, name.SQL(), WindowTimeSetting, int(AdvisedWindowTime.Seconds()))
}

// Target is a table that keeps the rows of an insert: the table itself, or one that it feeds.
type Target struct {
	Name table.Name
	// Window is the number of inserted parts that it remembers.
	Window int
	// WindowTime is for how long it does so. It is 0 if that has no limit, or is not known.
	WindowTime time.Duration
	Replicated bool
	// Cluster is set if a Distributed table passes the rows on to it.
	Cluster string
}

// CheckTimeout returns a fault, with its remedies, if the target could forget a batch while an insert
// with that timeout is still under way. A time that is too short for any mapping is CheckWindowTime's to report.
func (t Target) CheckTimeout(timeout time.Duration) error {
	needed := TrustedAge + timeout
	if t.WindowTime < LeastWindowTime || t.WindowTime >= needed {
		return nil
	}
	return fmt.Errorf("%s remembers inserted parts for %v, and exactly_once needs %v with this insert_timeout; lower that, or run: ALTER TABLE %s MODIFY SETTING %s = %d",
		t.Name, t.WindowTime, needed, t.Name.SQL(), WindowTimeSetting, int(AdvisedWindowTime.Seconds()))
}

// KeepsOwnLog reports whether each server that is written to has a deduplication log of its own for it.
func (t Target) KeepsOwnLog() bool { return t.Window > 0 && !t.Replicated && t.Cluster == "" }
