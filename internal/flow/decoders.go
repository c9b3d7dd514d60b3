package flow

import (
	"slices"
	"sync"

	"chsink/internal/transcode"
)

// idleDecoders keeps the decoders that no handler is using, for their buffers. All handlers
// share it, so that its memory does not grow with their number.
//
// It is safe for concurrent use, and takes no other lock.
type idleDecoders struct {
	maxBytes int

	mu sync.Mutex
	// kept has the most recently used at its end.
	kept  []*transcode.Decoder
	bytes int
}

// take removes a decoder for the plans, or makes one. It returns nil if there can be none.
func (d *idleDecoders) take(plans *transcode.Plans) *transcode.Decoder {
	if decoder := d.remove(plans); decoder != nil {
		return decoder
	}
	decoder, err := plans.NewDecoder()
	if err != nil {
		return nil
	}
	decoder.Expect(nil) // the sender answers
	return decoder
}

func (d *idleDecoders) remove(plans *transcode.Plans) *transcode.Decoder {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, decoder := range slices.Backward(d.kept) {
		if decoder.Plans() == plans {
			d.kept = slices.Delete(d.kept, i, i+1)
			d.bytes -= decoder.Size()
			return decoder
		}
	}
	return nil
}

// keep drops the least recently used to make room.
func (d *idleDecoders) keep(decoder *transcode.Decoder) {
	if decoder.Size() > d.maxBytes {
		return
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	d.kept = append(d.kept, decoder)
	d.bytes += decoder.Size()
	for d.bytes > d.maxBytes {
		d.bytes -= d.kept[0].Size()
		d.kept = slices.Delete(d.kept, 0, 1)
	}
}
