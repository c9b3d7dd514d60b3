package rocketmq

import (
	"strings"
	"testing"

	"chsink/internal/dev/rocketdouble"
	"chsink/internal/dev/testenv"
	"chsink/source"
)

// inMode takes a name like "broadcasting exactly_once".
func inMode(t *testing.T, name string) func(*source.Config) {
	dir := t.TempDir()
	return func(cfg *source.Config) {
		cfg.Topics[0].ExactlyOnce = strings.Contains(name, "exactly_once")
		if strings.Contains(name, "broadcasting") {
			cfg.OffsetDir = dir
		}
	}
}

// failFlushes has it confirm nothing in a flush from now on.
func (i *instance) failFlushes() *instance {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cannotWrite = true
	return i
}

func TestSeekClosesABatchOrRefuses(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"exactly_once", "broadcasting exactly_once"} {
		t.Run(name, func(t *testing.T) {
			cluster, mode := newDouble(t, rocketdouble.Options{}), inMode(t, name)
			cluster.Master("a", 1).Produce(0, "a", "b")
			i := openOn(t, cluster, source.Start{}, mode).run()
			i.awaitValues("a", "b")
			i.awaitLags(map[string]string{"a/0": "2"})
			testenv.Check(t, i.record("about to be written", i.at(0)))
			testenv.Check(t, i.seek(1))
			i.awaitValues("a", "b", "b")

			testenv.Check(t, i.record("stuck", i.at(1)))
			if err := i.failFlushes().seek(0); err == nil || !strings.Contains(err.Error(), "half written") {
				t.Errorf("a seek beside an open batch gave %v", err)
			}
			i.stop()
			openOn(t, cluster, source.Start{}, mode).run().awaitStart(1, "stuck")
		})
	}
}

func TestOperatorsResetUnderExactlyOnce(t *testing.T) {
	t.Parallel()
	for version, options := range map[string]rocketdouble.Options{"5.x": {}, "4.x": {Old: true}} {
		t.Run(version, func(t *testing.T) {
			i, a := exactReader(t, options, "a", "b", "c")
			testenv.Check(t, i.record("erased", i.at(2)))
			a.ResetOffset(doubleTopic, 0, 1)
			i.awaitValues("a", "b", "c", "b", "c")
			i.failFlushes().stop()
			i = runExact(t, i.cluster)
			i.awaitValues("b", "c")
			i.awaitStart(1, "")
			i.stop()

			// Forwards, during a stop.
			a.Produce(0, "passed over", "d")
			a.ResetOffset(doubleTopic, 0, 4)
			i = runExact(t, i.cluster)
			i.awaitValues("d")
			i.stop()

			// Backwards, which on 4.x looks like a late commit.
			a.Produce(0, "e")
			a.ResetOffset(doubleTopic, 0, 4)
			i = runExact(t, i.cluster)
			if options.Old {
				i.awaitValues("e")
			} else {
				i.awaitValues("d", "e")
			}
		})
	}
}
