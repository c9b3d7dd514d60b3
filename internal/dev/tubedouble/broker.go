package tubedouble

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"time"
	"unicode/utf16"

	"chsink/internal/dev/testserver"
	"chsink/internal/tubewire"
)

const (
	indexUnit    = 28
	storeStride  = 10000
	transferSize = 512 << 10
)

type topic struct {
	testserver.TubeTopic
	stores [][]entry
	// oldest is the first offset that the stores still have.
	oldest int64
}

type entry struct {
	id, partition, flag int64
	filter              int32
	payload             []byte
}

type readerKey struct {
	group, topic string
	partition    int64
}

type reader struct {
	stored, pending int64
	holder          string
	seen            time.Time
	filters         []int32
}

func hash(text string) (h int32) {
	for _, unit := range utf16.Encode([]rune(text)) {
		h = 31*h + int32(unit)
	}
	return h
}

func checksum(payload []byte) int64 { return int64(crc32.ChecksumIEEE(payload) & 0x7FFFFFFF) }

func (d *Double) store(key readerKey) []entry {
	return d.topics[key.topic].stores[key.partition/storeStride]
}

func (d *Double) offsets(key readerKey) tubewire.Message {
	return result(200, "OK!").Int(4, d.readers[key].stored).Int(5, int64(len(d.store(key)))*indexUnit)
}

// holder is the client whose lease is good.
func (d *Double) holder(key readerKey) string {
	r := d.readers[key]
	if r == nil || time.Since(r.seen) > Lease {
		return ""
	}
	return r.holder
}

func (d *Double) broker(method tubewire.Method, in tubewire.Fields) tubewire.Message {
	switch method {
	case tubewire.RegisterPartition:
		if d.secured && (in.Inner(13).Int(1) != token || len(strings.Fields(in.Inner(13).Text(2))) != 4) {
			return result(415, "no token or signature")
		}
		return d.register(readerKey{in.Text(3), in.Text(4), in.Int(5)}, in)
	case tubewire.Fetch:
		return d.fetch(readerKey{in.Text(3), in.Text(4), in.Int(2)}, in.Text(1))
	case tubewire.Commit:
		key := readerKey{in.Text(4), in.Text(2), in.Int(3)}
		if d.holder(key) != in.Text(1) {
			return result(401, "not the holder")
		}
		d.readers[key].commit(in.Int(5) == 1)
		return d.offsets(key)
	case tubewire.BrokerHeartbeat:
		out := result(200, "OK!")
		for _, info := range in.Texts(4) {
			key := readerKey{group: in.Text(2)}
			_, _ = fmt.Sscan(strings.ReplaceAll(info[strings.IndexByte(info, '#')+1:], ":", " "), &key.topic, &key.partition) // or it is not held
			if d.holder(key) == in.Text(1) {
				d.readers[key].seen = time.Now()
			} else {
				out = out.Text(5, "411:"+info)
			}
		}
		return out
	default:
		switch payload := in.Bytes(4); {
		case len(payload) == 0 || len(payload) > maxBytes:
			return result(400, "bad size")
		case in.Int(6) != -1 && in.Int(6) != checksum(payload):
			return result(403, "bad checksum")
		}
		d.appendEntry(in.Text(2), entry{partition: in.Int(3), flag: in.Int(5), filter: hash(in.Text(8)), payload: in.Bytes(4)})
		return result(200, "Ok")
	}
}

func (r *reader) commit(consumed bool) {
	if consumed {
		r.stored += r.pending
	}
	r.pending = 0
}

func (d *Double) register(key readerKey, in tubewire.Fields) tubewire.Message {
	holder, r, end := d.holder(key), d.readers[key], int64(len(d.store(key)))*indexUnit
	switch unregister := in.Int(1) == 32; {
	case unregister && holder == in.Text(2):
		r.commit(in.Int(6) == 0)
		r.holder = ""
		return result(200, "OK!").Int(4, -1)
	case unregister:
		return result(411, "not the holder")
	case holder != "" && holder != in.Text(2):
		return result(410, "the partition is held by "+holder)
	case r == nil:
		r = &reader{stored: max(end*in.Int(6), d.topics[key.topic].oldest)}
		d.readers[key] = r
	}
	if offset, given := in.Get(8); given {
		r.stored = max(min(offset.Int, end), d.topics[key.topic].oldest) / indexUnit * indexUnit
	}
	r.pending = 0
	r.holder = in.Text(2)
	r.seen = time.Now()
	r.filters = nil
	for _, filter := range in.Texts(7) {
		r.filters = append(r.filters, hash(filter))
	}
	return d.offsets(key)
}

func (d *Double) fetch(key readerKey, client string) tubewire.Message {
	r, store := d.readers[key], d.store(key)
	if holder := d.holder(key); holder == "" {
		return result(411, "not registered").Int(5, -1)
	} else if holder != client {
		return result(412, "not the holder").Int(5, -1)
	}
	out, start, size := result(200, "OK!"), r.stored+r.pending, 0
	if oldest := d.topics[key.topic].oldest; start < oldest {
		// The server moves the stored offset by the gap alone, and forgets what was pending.
		r.stored += oldest - start
		r.pending = 0
		start = oldest
	}
	for _, e := range store[start/indexUnit:] {
		r.pending += indexUnit
		if e.partition != key.partition || r.filters != nil && !slices.Contains(r.filters, e.filter) {
			continue
		}
		out = out.Bytes(4, tubewire.Message{}.Int(1, e.id).Int(2, checksum(e.payload)).Bytes(3, e.payload).Int(4, e.flag))
		size += len(e.payload)
		if size >= transferSize {
			break
		}
	}
	r.seen = time.Now()
	if size == 0 {
		return result(404, "nothing to read").Int(5, -1)
	}
	return out.Int(5, start).Int(10, int64(len(store))*indexUnit)
}

func (d *Double) appendEntry(name string, e entry) {
	d.lastID++
	e.id = d.lastID
	store := &d.topics[name].stores[e.partition/storeStride]
	*store = append(*store, e)
}

// Send stores a message as testserver.TubeMQ has the Java producer send it.
func (d *Double) Send(name string, partition int, tag, body string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.topics[name]
	e := entry{partition: int64(partition/t.Partitions*storeStride + partition%t.Partitions), filter: hash(tag), payload: []byte(body)}
	if tag != "" {
		attributes := "$msgType$=" + tag + ",$msgTime$=202503040506,region=north"
		e.flag = 1
		e.payload = append(binary.BigEndian.AppendUint32(nil, uint32(len(attributes))), attributes+body...)
	}
	d.appendEntry(name, e)
	return nil
}

// Read lists a topic's messages, each as its attributes, a line feed and its body.
func (d *Double) Read(name string, _ int) (messages []string, _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, e := range slices.Concat(d.topics[name].stores...) {
		end := 4 + binary.BigEndian.Uint32(e.payload)
		messages = append(messages, string(e.payload[4:end])+"\n"+string(e.payload[end:]))
	}
	return messages, nil
}
