package audit

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"chsink/internal/transcode"
	"chsink/source"
)

const (
	// longestStretch is the buckets that one reading from the broker takes at most.
	longestStretch = 16
	// stretchBytes is about the most memory that such a reading needs, and heldBytes its share for finished pages.
	stretchBytes, heldBytes = 12 << 20, 3 << 20
)

// reader turns ranges into pages. It reads several stretches side by side, also of one partition,
// and decodes on as many cores as the daemon has handlers.
type reader struct {
	audit   *audit
	plans   *transcode.Plans
	targets []*target
	// width is how many stretches are under way.
	width int
	// idle has a place for each handler. A scribe is made when its place is first taken.
	idle chan *scribe
}

func newReader(a *audit, plans *transcode.Plans, targets []*target) *reader {
	const leastWidth = 4 // so that the waits for the broker overlap
	width := min(max(2*a.Handlers, leastWidth), max(a.MemoryLimit/2/stretchBytes, 2))

	r := &reader{audit: a, plans: plans, targets: targets, width: width, idle: make(chan *scribe, min(a.Handlers, width))}
	for range cap(r.idle) {
		r.idle <- nil
	}
	return r
}

// read calls take with the pages of the spans, in order and one at a time.
func (r *reader) read(ctx context.Context, spans []span, take func(context.Context, *page) error) error {
	group, ctx := errgroup.WithContext(ctx)
	inOrder := make(chan chan []*page, r.width-1)

	group.Go(func() error {
		defer close(inOrder)
		length := r.stretchLength(spans)
		for _, rest := range spans {
			for rest.start < rest.end {
				stretch, later := rest.cut(length)
				rest = later

				pages := make(chan []*page)
				if err := send(ctx, inOrder, pages); err != nil {
					return err
				}
				group.Go(func() error { return r.readStretch(ctx, stretch, pages) })
			}
		}
		return nil
	})

	group.Go(func() error {
		for pages := range inOrder {
			if err := drain(ctx, pages, take); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

// stretchLength is shorter than the longest if the range would else leave cores idle.
func (r *reader) stretchLength(spans []span) int64 {
	var buckets int64
	for _, s := range spans {
		buckets += s.buckets()
	}
	return min(max(buckets/int64(r.width), 1), longestStretch)
}

func send[T any](ctx context.Context, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// drain takes one stretch's pages. Its channel is closed only if all have come.
func drain(ctx context.Context, from <-chan []*page, take func(context.Context, *page) error) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case pages, isOpen := <-from:
			if !isOpen {
				return nil
			}
			for _, p := range pages {
				if err := take(ctx, p); err != nil {
					return err
				}
			}
		}
	}
}

func (r *reader) readStretch(ctx context.Context, stretch span, out chan<- []*page) error {
	b := &book{rest: stretch, targets: r.targets, mostBytes: cmp.Or(r.audit.heldBytes, heldBytes)}
	hasHandedOver := false

	p := stretch.partition.Partition
	deletions, err := r.audit.Source.Reread(ctx, p, source.Position(stretch.start), source.Position(stretch.end), func(chunk *source.Chunk) error {
		defer chunk.Release()
		for rest := chunk.Messages; len(rest) > 0; {
			entered, err := r.enter(ctx, rest, b, chunk.Size)
			if err != nil {
				return err
			}

			full := b.takeFull(rest[entered-1].Offset + 1)
			rest = rest[entered:]
			if len(full) == 0 {
				continue
			}
			hasHandedOver = true
			if err := send(ctx, out, full); err != nil {
				return err
			}
		}
		return nil
	})

	switch {
	case err != nil:
		return fmt.Errorf("reading %s, partition %s: %w", p.Topic, p.Name, err)
	case deletions > 0 && hasHandedOver:
		return fmt.Errorf("the broker has deleted messages of %s, partition %s, as they were being read; run the audit again", p.Topic, p.Name)
	}

	if err := send(ctx, out, b.finish(deletions)); err != nil {
		return err
	}
	close(out)
	return nil
}

// enter has a scribe write one or more of a chunk's messages into a book, and returns their number.
func (r *reader) enter(ctx context.Context, messages []source.Message, b *book, chunkBytes int) (entered int, err error) {
	s := <-r.idle // no scribe waits for anything but the schema registry
	defer func() {
		if chunkBytes >= transcode.LargeBuffer {
			s = nil
		}
		r.idle <- s
	}()

	if s == nil {
		if s, err = newScribe(r.audit, r.plans, r.targets); err != nil {
			return 0, err
		}
	}
	return s.enter(ctx, messages, b)
}

// book has the pages of one stretch that have not been handed over.
type book struct {
	targets []*target
	pages   []*page
	// rest is the part of the stretch that has no page yet.
	rest span
	// mostBytes is the memory at which pages are handed over.
	mostBytes int
}

// pageOf returns the page of an offset, which must not be before the last page.
func (b *book) pageOf(offset int64) *page {
	for offset >= b.rest.start && b.rest.start < b.rest.end {
		var bucket span
		bucket, b.rest = b.rest.cut(1)
		b.pages = append(b.pages, newPage(bucket, b.targets))
	}
	return b.pages[len(b.pages)-1]
}

// takeFull returns pages once they take too much memory. All messages before next have been entered.
// A page that is too large by itself ends there, and the rest of its bucket gets another.
func (b *book) takeFull(next int64) (full []*page) {
	size := 0
	for _, p := range b.pages {
		size += p.size()
	}
	if size < b.mostBytes {
		return nil
	}

	full, last := b.pages, b.pages[len(b.pages)-1]
	if last.size() < b.mostBytes {
		b.pages = []*page{last}
		return full[:len(full)-1]
	}

	last.end, last.kinds = next, last.kinds[:next-last.start]
	b.pages, b.rest.start = nil, next
	return full
}

// finish returns the remaining pages. So many of the offsets without a message were deleted ones.
func (b *book) finish(deletions int64) []*page {
	if b.rest.start < b.rest.end {
		b.pageOf(b.rest.end - 1)
	}

	for _, p := range b.pages {
		for at := 0; at < len(p.kinds) && deletions > 0; at++ {
			if p.kinds[at] == noMessage {
				p.kinds[at] = deleted
				deletions--
			}
		}
	}
	return b.pages
}
