package kafka

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// part is one partition's data in a fetch response.
type part struct {
	partition *partition
	data      *batches
	// from is the offset that was asked for, and to the one at which the next fetch can go on.
	from, to int64
	// last says that no fetch can go on before the part is delivered.
	last bool
	// copied is the length of the data when it was last copied out of what it lay in, or zero.
	copied int
}

func newPart(asked partitionFetch, answer *kmsg.FetchResponseTopicPartition) *part {
	data := newBatches(answer, asked.epoch)
	end, known := data.end()
	return &part{partition: asked.partition, data: data, from: asked.offset, to: max(asked.offset, end), last: !known}
}

// continues reports whether the part can be delivered at an offset: it leaves no gap, and its
// partition is still read from the same log. The caller holds the table's mutex.
func (pt *part) continues(broker int32, offset int64) bool {
	p := pt.partition
	return pt.from <= offset && p.broker() == broker && p.leader.epoch == pt.data.leaderEpoch && !p.stopped.Load()
}

// reply is what is left to deliver of one response. Its memory is freed only with its last part.
type reply struct {
	parts []*part
	size  int
}

// stock is a fetcher's data that has not been delivered, oldest first and still compressed. It
// belongs to the fetcher's goroutine.
type stock struct {
	replies []*reply
}

// add takes in the parts of one response, and returns their size.
func (s *stock) add(parts []*part) (size int) {
	if len(parts) == 0 {
		return 0
	}
	r := &reply{parts: parts}
	for _, pt := range parts {
		r.size += len(pt.data.rest)
	}
	s.replies = append(s.replies, r)
	return r.size
}

func (s *stock) size() (size int) {
	for _, r := range s.replies {
		size += r.size
	}
	return size
}

// deliver offers the parts in order, and removes those for which offer reports that it is done. It
// stops when that has freed a reply, so that the next fetch need not wait, and reports whether it has.
func (s *stock) deliver(offer func(*part) (done bool)) (freed bool) {
	for i, r := range s.replies {
		r.parts = slices.DeleteFunc(r.parts, offer)
		if len(r.parts) == 0 {
			s.replies = slices.Delete(s.replies, i, i+1)
			return true
		}
	}
	return false
}

// shrink keeps the oldest parts that fit a limit, and lets go of their responses. The others are fetched again.
func (s *stock) shrink(limit int) {
	if s.size() <= limit {
		return
	}

	kept := &reply{}
	cut := map[*partition]bool{}
	for _, r := range s.replies {
		for _, pt := range r.parts {
			if cut[pt.partition] || kept.size+len(pt.data.rest) > limit {
				cut[pt.partition] = true
				continue
			}
			if len(pt.data.rest) != pt.copied {
				pt.data.rest = bytes.Clone(pt.data.rest)
				pt.copied = len(pt.data.rest)
			}
			kept.parts = append(kept.parts, pt)
			kept.size += len(pt.data.rest)
		}
	}

	s.replies = nil
	if len(kept.parts) > 0 {
		s.replies = []*reply{kept}
	}
}

// reach is how far the stock has a partition.
type reach struct {
	offset int64
	last   bool // as in part
}

// reaches follows each partition's parts from its position on. The caller holds the table's mutex.
func (s *stock) reaches(broker int32) map[*partition]reach {
	reaches := map[*partition]reach{}
	for _, r := range s.replies {
		for _, pt := range r.parts {
			offset := max(pt.partition.next, reaches[pt.partition].offset)
			if pt.continues(broker, offset) {
				reaches[pt.partition] = reach{max(offset, pt.to), pt.last}
			}
		}
	}
	return reaches
}

// stopAhead keeps a partition from being fetched until its parts are delivered.
func (s *stock) stopAhead(p *partition) {
	for _, r := range s.replies {
		for _, pt := range r.parts {
			if pt.partition == p {
				pt.last = true
			}
		}
	}
}
