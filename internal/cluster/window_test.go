package cluster

import (
	"fmt"
	"testing"
	"time"

	"chsink/internal/table"
)

func TestCheckWindow(t *testing.T) {
	for _, c := range []struct {
		window     int
		replicated bool
		want       string
	}{
		{LeastWindow, false, "<nil>"},
		{999, false, "d.t remembers 999 inserted parts, and exactly_once needs 1000 or more; run: ALTER TABLE `d`.`t` MODIFY SETTING non_replicated_deduplication_window = 10000"},
		{0, true, "d.t remembers 0 inserted parts, and exactly_once needs 1000 or more; run: ALTER TABLE `d`.`t` MODIFY SETTING replicated_deduplication_window = 10000"},
	} {
		if got := CheckWindow(table.Name{Database: "d", Table: "t"}, c.window, c.replicated); fmt.Sprint(got) != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestWindowTimeMustCoverALongerInsertTimeout(t *testing.T) {
	for _, c := range []struct {
		windowTime, timeout time.Duration
		fails               bool
	}{
		{0, time.Hour, false},
		{LeastWindowTime, DefaultInsertTimeout, false},
		{6 * time.Minute, 5 * time.Minute, false},
		{time.Hour, time.Hour, true},
	} {
		err := Target{WindowTime: c.windowTime}.CheckTimeout(c.timeout)
		if (err != nil) != c.fails {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
