package flow

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestRowsThatOnlyTheSenderHasDecodedShowAsAHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		own := &throttle{limiter: NewLimiter(Rate{Rows: 2}, newTestBudget())}
		own.reconcile(1000)

		time.Sleep(499 * time.Second)
		if got := own.restraint(); !got.isClosed || !got.holds {
			t.Errorf("before the rows are paid for, it is %+v", got)
		}
		time.Sleep(time.Second + holdsOnFor)
		if got := own.restraint(); got != (restraint{}) {
			t.Errorf("after that, it is %+v", got)
		}
	})
}
