package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/source"
)

func encodeRecords(records ...kmsg.Record) (out []byte) {
	for _, r := range records {
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		out = r.AppendTo(out)
	}
	return out
}

func compress(t testing.TB, codec int, data []byte) []byte {
	if codec == codecNone {
		return data
	}
	compressor, err := kgo.DefaultCompressor([]kgo.CompressionCodec{
		kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}[codec-1])
	if err != nil {
		t.Fatal(err)
	}
	out, _ := compressor.Compress(new(bytes.Buffer), data)
	return out
}

// seal completes a batch with its length and checksum.
func seal(b kmsg.RecordBatch) []byte {
	b.Magic = 2
	raw := b.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-lengthEnd))
	binary.BigEndian.PutUint32(raw[17:], crc32.Checksum(raw[checksummedAt:], crc32.MakeTable(crc32.Castagnoli)))
	return raw
}

func spellMessage(offset, timestamp int64, key, value []byte, headers []string) string {
	return fmt.Sprintf("%d %d %v %q %v %08x %q", offset, timestamp, key == nil, key, value == nil, crc32.ChecksumIEEE(value), headers)
}

// unpackAll reads a response to its end. With interrupt it is refused room at
// random, as the pipeline does.
func unpackAll(t testing.TB, answer kmsg.FetchResponseTopicPartition, from int64, interrupt *rand.Rand) (messages []string, damage []error, next int64, err error) {
	c := &consumer{memory: &memory{}}
	c.Subscribe(nil)
	data := newBatches(&answer, 0)
	var chunks []*source.Chunk
	next = from
	for done := false; !done; {
		u := c.newUnpacker(&source.Partition{}, next)
		u.emit = func(chunk *source.Chunk) bool {
			if chunk.Start != source.Position(next) || chunk.End <= chunk.Start {
				t.Fatalf("chunk from %d to %d after %d", chunk.Start, chunk.End, next)
			}
			chunks, next = append(chunks, chunk), int64(chunk.End)
			return interrupt == nil || interrupt.IntN(3) > 0
		}
		done, err = u.unpack(data)
	}
	// Read only now, so that a buffer reused too early shows.
	for _, chunk := range chunks {
		for _, m := range chunk.Messages {
			var headers []string
			for _, h := range m.Headers {
				headers = append(headers, string(h.Name), string(h.Value))
			}
			if messages = append(messages, spellMessage(m.Offset, m.Timestamp, m.Key, m.Value, headers)); m.Damage != nil {
				damage = append(damage, m.Damage)
			}
		}
		chunk.Release()
	}
	return messages, damage, next, err
}

func randomLog(t *testing.T, r *rand.Rand) (answer kmsg.FetchResponseTopicPartition, end int64) {
	open := map[int64]int64{} // producer to its transaction's first offset
	for range 1 + r.IntN(12) {
		b := kmsg.RecordBatch{FirstOffset: end, FirstTimestamp: 1000, MaxTimestamp: 5000, ProducerID: r.Int64N(3)}
		var records []kmsg.Record
		if first, ok := open[b.ProducerID]; ok && r.IntN(2) == 0 {
			outcome := byte(r.IntN(2))
			b.Attributes, records = transactional|control, []kmsg.Record{{Key: []byte{0, 0, 0, outcome}}}
			if delete(open, b.ProducerID); outcome == 0 {
				answer.AbortedTransactions = append(answer.AbortedTransactions,
					kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: b.ProducerID, FirstOffset: first})
			}
		} else {
			if b.Attributes = int16(r.IntN(5) | r.IntN(2)*brokerTime); b.ProducerID > 0 {
				if b.Attributes |= transactional; !ok {
					open[b.ProducerID] = end
				}
			}
			for range []int{1, 5, 200}[r.IntN(3)] {
				record := kmsg.Record{OffsetDelta: b.LastOffsetDelta, TimestampDelta64: r.Int64N(99)}
				if size := []int{-1, 0, 30, 3000, 30, 3000}[r.IntN(6)]; r.IntN(400) == 0 {
					record.Value = bytes.Repeat([]byte{byte(r.Uint32())}, 2*chunkBytes)
				} else if size >= 0 {
					record.Key, record.Value = []byte(fmt.Sprint(r.IntN(9))), bytes.Repeat([]byte{byte(r.Uint32())}, size)
					record.Headers = make([]kmsg.Header, r.IntN(3))
				}
				records = append(records, record)
				b.LastOffsetDelta += 1 + r.Int32N(2) // compaction leaves gaps
			}
		}
		b.NumRecords, b.Records = int32(len(records)), compress(t, int(b.Attributes&codecMask), encodeRecords(records...))
		answer.RecordBatches = append(answer.RecordBatches, seal(b)...)
		end += int64(b.LastOffsetDelta) + 1
	}
	answer.RecordBatches = answer.RecordBatches[:len(answer.RecordBatches)-r.IntN(2)*r.IntN(60)]
	return answer, end
}

func TestUnpackAgreesWithFranzGo(t *testing.T) {
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 0))
		answer, end := randomLog(t, r)
		from := r.Int64N(end/4 + 1)
		expected, wantNext := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{IsolationLevel: kgo.ReadCommitted()}, &answer, kgo.DefaultDecompressor(), nil)
		var want []string
		for _, record := range expected.Records {
			var headers []string
			for _, h := range record.Headers {
				headers = append(headers, h.Key, string(h.Value))
			}
			if record.Offset >= from {
				want = append(want, spellMessage(record.Offset, record.Timestamp.UnixMilli(), record.Key, record.Value, headers))
			}
		}
		got, _, next, err := unpackAll(t, answer, from, r)
		if !slices.Equal(got, want) || next != max(wantNext, from) || err != nil {
			t.Fatalf("seed %d: %d messages up to %d, %v; want %d up to %d", seed, len(got), next, err, len(want), wantNext)
		}
	}
}

func TestUnpackDamage(t *testing.T) {
	good := func(offset int64) []byte {
		return seal(kmsg.RecordBatch{FirstOffset: offset, NumRecords: 1, Records: encodeRecords(kmsg.Record{Value: []byte("v")})})
	}
	read := func(batches ...[]byte) ([]string, []error, int64, error) {
		return unpackAll(t, kmsg.FetchResponseTopicPartition{RecordBatches: slices.Concat(batches...)}, 0, nil)
	}

	flipped := good(1)
	flipped[len(flipped)-2]++
	if messages, _, next, err := read(good(0), flipped, good(2)); len(messages) != 1 || next != 1 || !errors.Is(err, errCorrupt) {
		t.Errorf("a wrong checksum must stop before its batch: %q up to %d, %v", messages, next, err)
	}

	garbage := seal(kmsg.RecordBatch{FirstOffset: 1, LastOffsetDelta: 4, NumRecords: 5, Attributes: codecZstd, Records: []byte("not zstd")})
	if messages, damage, next, err := read(good(0), garbage, good(6)); len(messages) != 3 || next != 7 || err != nil ||
		len(damage) != 1 || !strings.Contains(damage[0].Error(), "offsets 1 to 5") {
		t.Errorf("a batch sent unreadable must become one damaged message: %q, %v up to %d, %v", messages, damage, next, err)
	}
}

func TestUnpackLegacyMessages(t *testing.T) {
	old := kmsg.MessageV1{Offset: 4, Magic: 1, Timestamp: 99, Key: []byte("k"), Value: []byte("v")}
	raw := old.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-lengthEnd))
	binary.BigEndian.PutUint32(raw[lengthEnd:], crc32.ChecksumIEEE(raw[magicAt:]))
	got, _, next, err := unpackAll(t, kmsg.FetchResponseTopicPartition{RecordBatches: raw}, 0, nil)
	if want := spellMessage(4, 99, old.Key, old.Value, nil); len(got) != 1 || got[0] != want || next != 5 || err != nil {
		t.Errorf("got %q up to %d, %v", got, next, err)
	}
}

// The checksum is made to hold, so that the fuzzer reaches the records.
func FuzzUnpack(f *testing.F) {
	records := encodeRecords(kmsg.Record{Key: []byte("k"), Value: []byte("v"), Headers: []kmsg.Header{{Key: "h"}}}, kmsg.Record{OffsetDelta: 1})
	for codec := range codecZstd + 1 {
		f.Add(compress(f, codec, records), uint8(codec), uint8(2))
	}
	f.Fuzz(func(t *testing.T, records []byte, attributes, count uint8) {
		raw := seal(kmsg.RecordBatch{Attributes: int16(attributes), NumRecords: int32(count), LastOffsetDelta: int32(count), Records: records})
		messages, _, next, err := unpackAll(t, kmsg.FetchResponseTopicPartition{RecordBatches: raw}, 0, nil)
		if next != int64(count)+1 || len(messages) > int(count)+1 || err != nil {
			t.Fatalf("%d messages up to %d, %v", len(messages), next, err)
		}
		if _, _, _, err := unpackAll(t, kmsg.FetchResponseTopicPartition{RecordBatches: records}, 0, nil); err != nil && !errors.Is(err, errCorrupt) {
			t.Fatalf("as a whole response: %v", err)
		}
	})
}

func TestRecordNumbersAreReadAsVarints(t *testing.T) {
	for want := int64(-20_000); want <= 20_000; want++ {
		for _, behind := range []string{"", "\x00", "\xff\xff"} {
			r := recordReader{rest: append(binary.AppendVarint(nil, want), behind...)}
			if got := r.number(); got != want || r.failed || string(r.rest) != behind {
				t.Fatalf("got %d with %q left, want %d with %q", got, r.rest, want, behind)
			}
		}
	}
}
