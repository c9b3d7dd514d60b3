package writer

import (
	"testing"
	"time"
)

func TestReplicaIsCurrentOnlyWithEveryEarlierInsert(t *testing.T) {
	began := time.Unix(1_000_000, 0)
	first := replicaState{logEnd: 10, now: began}
	check := func(later replicaState, want bool) {
		t.Helper()
		if got := later.hasAllOf(first); got != want {
			t.Errorf("%+v gives %v", later, got)
		}
	}

	check(replicaState{logPointer: 11}, true)
	check(replicaState{logPointer: 10}, false)
	check(replicaState{logPointer: 11, queuedInserts: 1, oldestInsert: began}, false)
	check(replicaState{logPointer: 50, queuedInserts: 9, oldestInsert: began.Add(5 * time.Second)}, true)
}
