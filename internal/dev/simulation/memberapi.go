package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"chsink/internal/fence"
	"chsink/source"
)

// modelSource is a member as the pipeline sees it. Its methods run on the pipeline's goroutines.
type modelSource struct{ *member }

var (
	_ source.Recorder   = modelSource{}
	_ source.Subscriber = modelSource{}
)

// locally runs something on the scheduler's goroutine. It fails only if the process is dead.
func (m *member) locally(what string, run func()) error {
	return m.process.call(context.Background(), call{step: stepLocal, subject: what}, func() error {
		run()
		return nil
	})
}

func (m modelSource) Run(ctx context.Context, r source.Receiver) error {
	err := m.locally("starts "+m.name, func() {
		m.receiver = r
		m.process.members = append(m.process.members, m.member)
		r.Report("", nil)
		m.syncSoon()
	})
	if err != nil {
		return nil //nolint:nilerr // a dead process has nothing to report
	}

	<-ctx.Done()
	m.end(context.WithoutCancel(ctx), "stops", func() { m.stopping = true }, func(*holding) bool { return true })
	m.client.leave(context.WithoutCancel(ctx))
	_ = m.locally("has left "+m.name, func() {
		m.process.members = slices.DeleteFunc(m.process.members, func(other *member) bool { return other == m.member })
	})
	return nil
}

// end flushes and revokes the chosen holdings. It calls stopReading first.
func (m modelSource) end(ctx context.Context, why string, stopReading func(), chosen func(*holding) bool) {
	var ending []*holding
	err := m.locally(why+" "+m.name, func() {
		stopReading()
		for _, h := range m.holdings {
			if chosen(h) {
				h.ending = true
				ending = append(ending, h)
			}
		}
	})
	if err != nil || len(ending) == 0 {
		return
	}
	m.flush(ctx, ending)

	// These assignments end without a new generation, so nothing would refuse a commit that is under way.
	for {
		revoked := false
		err := m.locally(why+" and revokes "+m.name, func() {
			revoked = m.commits.Load() == 0
			if revoked {
				m.revoke(ending)
				m.syncSoon()
			}
		})
		if err != nil || revoked {
			return
		}
		time.Sleep(time.Second)
	}
}

func (m modelSource) Release(ctx context.Context, topics []string) {
	m.end(ctx, "releases", func() { m.released = append(m.released, topics...) }, func(h *holding) bool { return slices.Contains(topics, h.partition.Topic) })
}

func (m modelSource) Subscribe(topics []source.Topic) {
	_ = m.locally("subscribes", func() {
		m.topics = topics
		m.released = nil
		if m.receiver != nil {
			m.syncSoon()
		}
	})
}

func (m modelSource) Topics(ctx context.Context) ([]string, error) {
	return ask(ctx, m.process, call{step: stepQuery, subject: "topics"}, func() ([]string, error) { return m.broker.topics(), nil })
}

func (m modelSource) Lags() []source.Lag {
	m.mu.Lock()
	defer m.mu.Unlock()
	var lags []source.Lag
	for _, h := range m.holdings {
		lags = append(lags, source.Lag{Assignment: h.assignment, Confirmed: source.Position(h.confirmed), Messages: max(h.end-h.confirmed, 0)})
	}
	return lags
}

func (modelSource) Check(context.Context, string) (int, error) { return 0, errors.ErrUnsupported }

func (modelSource) Close() {}

func (m modelSource) Reread(ctx context.Context, p *source.Partition, start, end source.Position, each func(*source.Chunk) error) (int64, error) {
	c := call{step: stepReread, subject: p.Topic + "-" + p.Name + " " + itoa(int64(start))}
	chunk, err := ask(ctx, m.process, c, func() (*source.Chunk, error) { return m.chunkOf(m.broker.find(p), int64(start), int64(end)), nil })
	if err != nil {
		return 0, err
	}

	deleted := int64(end-start) - int64(len(chunk.Messages))
	if len(chunk.Messages) == 0 {
		return deleted, nil
	}
	m.chunks.Add(1)
	return deleted, each(chunk)
}

func (m modelSource) Record(ctx context.Context, intent string, marks []source.Mark) error {
	return m.commit(ctx, intent, marks)
}

func (m modelSource) Confirm(ctx context.Context, marks []source.Mark) error {
	return m.commit(ctx, "", marks)
}

// offset is a position to commit.
type offset = fence.Offset[*holding]

func (m modelSource) commit(ctx context.Context, intent string, marks []source.Mark) error {
	offsets, err := m.offsetsOf(marks)
	if err != nil {
		return err
	}
	if err := m.client.commit(ctx, intent, offsets); err != nil {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	for _, o := range offsets {
		o.Partition.confirmed = o.Position
		o.Partition.intent = intent
	}
	return nil
}

func (m modelSource) offsetsOf(marks []source.Mark) ([]offset, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var offsets []offset
	for _, mark := range marks {
		at := slices.IndexFunc(m.holdings, func(h *holding) bool { return h.assignment == mark.Assignment })
		if at < 0 {
			return nil, source.ErrRevoked
		}
		offsets = append(offsets, offset{Partition: m.holdings[at], Position: int64(mark.Position), Intent: m.holdings[at].intent})
	}
	return offsets, nil
}
