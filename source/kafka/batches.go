package kafka

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

var errCorrupt = errors.New("corrupt record batch")

// batches is one partition's part of a fetch response, or what is left of it.
type batches struct {
	rest        []byte
	leaderEpoch int32 // under which it was fetched
	// aborted lists the aborted transactions not yet reached, by first offset, and
	// aborting the producers that are inside one.
	aborted  []kmsg.FetchResponseTopicPartitionAbortedTransaction
	aborting map[int64]bool
}

func newBatches(answer *kmsg.FetchResponseTopicPartition, leaderEpoch int32) *batches {
	b := &batches{rest: answer.RecordBatches, leaderEpoch: leaderEpoch, aborted: answer.AbortedTransactions}
	if len(b.aborted) > 0 {
		b.aborting = map[int64]bool{}
		slices.SortFunc(b.aborted, func(x, y kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
			return cmp.Compare(x.FirstOffset, y.FirstOffset)
		})
	}
	return b
}

// Places and flags in a batch's header.
const (
	lengthEnd     = 12
	magicAt       = 16
	checksummedAt = 21
	lastDeltaAt   = 23
	headerEnd     = 61

	codecMask     = 0x07
	brokerTime    = 0x08
	transactional = 0x10
	control       = 0x20
)

// first is the first batch, or nil if that is cut short, as the last one of a
// response may be.
func (b *batches) first() ([]byte, error) {
	if len(b.rest) <= magicAt {
		return nil, nil
	}
	size := lengthEnd + int64(binary.BigEndian.Uint32(b.rest[8:]))
	if size <= magicAt {
		return nil, fmt.Errorf("%w: it is only %d bytes long", errCorrupt, size)
	}
	if size > int64(len(b.rest)) {
		return nil, nil
	}
	return b.rest[:size], nil
}

// end is the offset behind the last whole batch, from the headers alone. It is not known if there
// is no such batch, or if one has an old format or a broken header.
func (b *batches) end() (offset int64, known bool) {
	for unread := (batches{rest: b.rest}); ; {
		raw, err := unread.first()
		if raw == nil {
			return offset, known && err == nil
		}
		if raw[magicAt] != 2 || len(raw) < headerEnd {
			return offset, false
		}

		offset = int64(binary.BigEndian.Uint64(raw)) + int64(binary.BigEndian.Uint32(raw[lastDeltaAt:])) + 1
		known = true
		unread.rest = unread.rest[len(raw):]
	}
}

func parseBatch(raw []byte, batch *kmsg.RecordBatch) error {
	if err := batch.ReadFrom(raw); err != nil || batch.Magic != 2 || batch.LastOffsetDelta < 0 {
		return fmt.Errorf("%w: its header is invalid", errCorrupt)
	}
	if crc32.Checksum(raw[checksummedAt:], crc32.MakeTable(crc32.Castagnoli)) != uint32(batch.CRC) {
		return fmt.Errorf("%w at offset %d: its checksum does not match", errCorrupt, batch.FirstOffset)
	}
	return nil
}

// visible follows the transactions, and reports whether a reader of committed
// data gets the batch's records. Asking twice for the same batch is harmless.
func (b *batches) visible(batch *kmsg.RecordBatch) bool {
	for len(b.aborted) > 0 && b.aborted[0].FirstOffset <= batch.FirstOffset+int64(batch.LastOffsetDelta) {
		b.aborting[b.aborted[0].ProducerID] = true
		b.aborted = b.aborted[1:]
	}
	if batch.Attributes&control == 0 {
		return batch.Attributes&transactional == 0 || !b.aborting[batch.ProducerID]
	}
	// A marker's key is a version and a type, and type 0 is an abort.
	var marker kmsg.Record
	if marker.ReadFrom(batch.Records) == nil && len(marker.Key) >= 4 && binary.BigEndian.Uint16(marker.Key[2:]) == 0 {
		delete(b.aborting, batch.ProducerID)
	}
	return false
}
