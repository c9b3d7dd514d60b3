package pipeline

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"chsink/internal/admin"
	"chsink/internal/version"
)

// lifetime is one Run.
type lifetime struct {
	// reading ends first. writing outlasts it, so that what has been read is still written.
	reading, writing context.Context
}

// Run works until ctx ends, and follows changes of the configuration file. It then writes
// and confirms what it has read, within shutdown_timeout, and leaves its groups. It fails
// only at the start, over something that waiting cannot mend; a server that is away is waited for.
func (p *Pipeline) Run(ctx context.Context) error {
	wasSpent := p.spent.Swap(true)
	if wasSpent {
		return errors.New("this pipeline has been run already, or closed; make a new one")
	}
	first, log := p.supervisor.current(), p.shared.log

	hangups := make(chan os.Signal, 1)
	if p.shared.options.OwnsProcess {
		limitHeap(int(first.config.MemoryLimit))
		signal.Notify(hangups, syscall.SIGHUP)
		defer signal.Stop(hangups)
	}

	address := "none"
	if !p.shared.options.NoListener {
		listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", first.config.HTTP.Listen)
		if err != nil {
			return fmt.Errorf("%w; set http.listen or SINK_HTTP_LISTEN to a free address", err)
		}
		stopServing := p.serve(listener)
		defer stopServing()
		address = listener.Addr().String()
	}

	log.Info("starting", "version", version.String(), "mappings", len(first.mappings), "http", address)
	p.wake(ctx)
	if err := preflight(ctx, first.mappings); err != nil {
		return err
	}
	return p.work(ctx, hangups, func(writing context.Context) { monitor(writing, p.supervisor.current, log) })
}

// work runs the groups until ctx ends or one of the first fails, and drains them. watch runs
// beside them, until the drain is over.
func (p *Pipeline) work(ctx context.Context, hangups <-chan os.Signal, watch func(context.Context)) error {
	var background sync.WaitGroup
	defer background.Wait()
	reading, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	writing, stopWriting := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWriting()
	life := lifetime{reading, writing}

	background.Go(func() { watch(writing) })
	background.Go(func() { p.limitDrain(life, stopWriting) })
	p.shared.pool.Start()
	defer p.shared.pool.Stop()

	var replay sync.WaitGroup
	replay.Go(func() {
		<-life.reading.Done()
		p.supervisor.replays.drain(life.writing)
	})
	p.supervisor.run(life, hangups, fail)
	replay.Wait()
	p.shared.log.Info("stopped")
	if ctx.Err() == nil {
		return context.Cause(reading)
	}
	return nil
}

// serve answers HTTP requests until stop is called.
func (p *Pipeline) serve(listener net.Listener) (stop func()) {
	// On any other address, a proxy beside the process would make every request look local.
	address, isTCP := listener.Addr().(*net.TCPAddr)
	onLoopback := isTCP && address.IP.IsLoopback()
	server := admin.NewServer(admin.NewHandler(controls{p}, p.collector, func(*http.Request) bool { return onLoopback }))

	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // it returns when the server is closed
	return func() {
		server.Close()
		serving.Wait()
	}
}

// limitDrain ends the writing when shutdown_timeout has passed since the end of the reading.
func (p *Pipeline) limitDrain(life lifetime, stopWriting func()) {
	<-life.reading.Done()
	p.shared.log.Info("stopping: writing and confirming what has been read")

	select {
	case <-life.writing.Done():
	case <-time.After(p.supervisor.current().config.ShutdownTimeout):
		p.shared.log.Warn("shutdown_timeout has passed; what is not confirmed will be read again")
		stopWriting()
	}
}

// limitHeap has the garbage collector keep the process within memory_limit, unless GOMEMLIMIT is set.
func limitHeap(memoryLimit int) {
	// Go's limit does not count the binary's pages, and the collector overshoots a little.
	const binaryBytes, overshootShare = 28 << 20, 16
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(int64(memoryLimit - binaryBytes - memoryLimit/overshootShare))
	}
}
