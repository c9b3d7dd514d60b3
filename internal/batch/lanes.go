package batch

import (
	"cmp"
	"slices"
	"time"

	"chsink/internal/intent"
	"chsink/source"
)

// MaxWidth is the most lanes that a road has.
const MaxWidth = 4

// Lane is a set of partitions that share batches. It has one batch under way at a time, which
// keeps each partition's messages in order.
type Lane struct {
	// Number is that of its road, plus its place there. Roads count from 0 in the order in which they were made.
	Number int

	road *road
	// open is the batch that is still growing, if there is one.
	open *openBatch
	// sealed counts its batches that have been sealed or recovered, and are not finished.
	sealed int
}

// road is a set of partitions that may share batches. An intent covers one topic and a limited
// number of its partitions, and has one store, so under exactly_once a road does too. Otherwise there is one road.
//
// It usually has one lane. While the servers are far and it is behind, its partitions are shared
// among several. They change lanes only while none of the road's batches is under way.
type road struct {
	key    roadKey
	tracks []*Track
	lanes  [MaxWidth]Lane
	// width is the number of lanes in use.
	width int
	// hasNewTracks says that some have joined the first lane since they were last shared out.
	hasNewTracks bool
	// leftLanes has the lane that each partition has left since then, where a batch of it may still be under way.
	leftLanes map[source.Partition]*Lane
	// filledAt is when one of its batches last had rows enough before its interval had passed.
	filledAt time.Time
}

type roadKey struct {
	topic, topicID, intentStore string
	// ordinal tells apart the roads of a topic that needs several.
	ordinal int
}

func (r *road) isIdle() bool {
	return !slices.ContainsFunc(r.lanes[:], func(lane Lane) bool { return lane.sealed > 0 })
}

// roads holds those that have tracks.
type roads struct {
	// byTopic says that roads must fit intents.
	byTopic bool
	byKey   map[roadKey]*road
	made    int
}

// join gives a track a place on the first road that has one. It starts in the first lane, so that
// the partitions of an open batch recover it together, unless it must stay behind a batch of its own.
func (all *roads) join(track *Track) {
	var key roadKey
	if all.byTopic {
		partition := track.Assignment.Partition
		key = roadKey{topic: partition.Topic, topicID: partition.TopicID, intentStore: track.Assignment.IntentStore}
		for all.byKey[key] != nil && len(all.byKey[key].tracks) >= intent.MaxRanges {
			key.ordinal++
		}
	}

	r := all.byKey[key]
	if r == nil {
		r = &road{key: key, width: 1, leftLanes: map[source.Partition]*Lane{}}
		for i := range r.lanes {
			r.lanes[i] = Lane{Number: all.made + i, road: r}
		}
		all.byKey[key] = r
		all.made++
	}
	r.tracks = append(r.tracks, track)
	r.hasNewTracks = r.width > 1
	track.Lane = cmp.Or(r.leftLanes[*track.Assignment.Partition], &r.lanes[0])
}

// leave frees a place. The lane's open batch may then get more spans than the road has places,
// but those of revoked tracks never enter an intent.
func (all *roads) leave(track *Track) {
	r := track.Lane.road
	r.tracks = slices.DeleteFunc(r.tracks, func(other *Track) bool { return other == track })
	if r.width > 1 && !all.byTopic {
		r.leftLanes[*track.Assignment.Partition] = track.Lane
	}
	// The one road of all partitions stays, so that their batches keep one order for good.
	if len(r.tracks) == 0 && all.byTopic {
		delete(all.byKey, r.key)
	}
}
