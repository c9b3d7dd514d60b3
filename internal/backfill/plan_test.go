package backfill

import (
	"reflect"
	"testing"

	"chsink/source"
)

// at gives the partitions a, b and so on of the topic t a position each.
func at(positions ...source.Position) Positions {
	all := Positions{}
	for i, position := range positions {
		all[Key{"t", string(rune('a' + i))}] = position
	}
	return all
}

func TestPlanComparesTheRangeWithEarlierRuns(t *testing.T) {
	asked := Between(at(100, 100), at(200, 100))
	for name, c := range map[string]struct {
		found      record
		endIsFixed bool
		want       Plan
	}{
		"the first run":               {record{}, false, Plan{Spans: asked}},
		"ends without a start":        {record{ends: at(150, 150)}, false, Plan{Spans: asked}},
		"an unfinished run":           {record{at(50, 70), at(120, 70)}, false, Plan{Spans: Between(at(50, 70), at(120, 70)), HasRun: true, Resumes: true, Later: 80}},
		"a start that is missing":     {record{at(90), at(200, 110)}, false, Plan{Spans: Between(at(90, 100), at(200, 110)), HasRun: true, Resumes: true}},
		"an overlapping window":       {record{at(150, 100), at(150, 100)}, false, Plan{Spans: Between(at(150, 100), at(200, 100)), HasRun: true, Passed: 50}},
		"a much later window":         {record{at(10, 20), at(10, 20)}, false, Plan{Spans: asked, HasRun: true, Skipped: 170}},
		"a finished fixed range":      {record{at(200, 100), at(200, 100)}, true, Plan{Spans: Between(at(200, 100), nil), HasRun: true, Passed: 100}},
		"a fixed range that grew":     {record{at(190, 100), at(190, 100)}, true, Plan{Spans: Between(at(190, 100), at(200, 100)), HasRun: true, Passed: 90}},
		"zeros for new groups":        {record{at(0, 0), at(0, 0)}, true, Plan{Spans: asked}},
		"zeros, and a moving end":     {record{at(0, 0), at(0, 0)}, false, Plan{Spans: asked}},
		"a fixed end that is missing": {record{at(100, 50), at(0, 60)}, true, Plan{Spans: Between(at(100, 50), at(200, 60)), HasRun: true, Resumes: true}},
		"ends that have expired":      {record{at(150, 100), nil}, true, Plan{Spans: Between(at(150, 100), at(200, 100)), HasRun: true, Passed: 50}},
	} {
		if got := c.found.plan(asked, c.endIsFixed); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, c.want)
		}
	}
}
