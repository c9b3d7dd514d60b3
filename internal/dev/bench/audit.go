package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

const positionKeys = "columns: [{name: _topic, meta: topic}, {name: _partition, meta: partition}, {name: _offset, meta: offset}]"

// audit compares sink audit with loading the same topic. Each audit reads the table that the run before it has left.
func (l *lab) audit(ctx context.Context) error {
	var contenders []contender
	for _, w := range []workload{l.standard(), l.tenfold()} {
		contenders = append(contenders,
			contender{"Loading", w, logsEngine, l.loadWithPositions},
			contender{"Audit", w, "", l.auditAfter("", "No message is missing or repeated. All")},
			contender{"Audit, one row in 1,000 missing", w, "", l.auditAfter("id % 1000 = 500", fmt.Sprintf("%d message(s) missing and 0", (w.messages+499)/1000))},
		)
	}
	rounds := min(l.rounds, 3)
	results, err := l.measure(ctx, rounds, contenders...)
	if err != nil {
		return err
	}

	fmt.Printf("\nCPU seconds for a million messages; medians of %d runs. The table is not sorted by offset.\n\n", rounds)
	fmt.Println("| Run | Messages | Its CPU | Server CPU | Seconds | Messages/s | Peak MiB |\n|---|--:|--:|--:|--:|--:|--:|")
	for i, u := range results {
		messages := float64(contenders[i].messages)
		fmt.Printf("| %s | %.0f | %.2f | %.2f | %.1f | %.0fk | %.0f |\n", contenders[i].name, messages,
			u.cpu/messages*1e6, u.serverCPU/messages*1e6, messages/u.rate, u.rate/1000, u.peakMiB)
	}
	return nil
}

func (l *lab) loadWithPositions(ctx context.Context, w workload) (usage, error) {
	err := l.exec(ctx, "ALTER TABLE logs ADD COLUMN _topic LowCardinality(String), ADD COLUMN _partition LowCardinality(String), ADD COLUMN _offset Int64")
	if err != nil {
		return usage{}, err
	}
	return l.sink(sinkSetup{mapping: positionKeys})(ctx, w)
}

// auditAfter removes the rows that meet a condition, unless that is empty. The audit must then print the verdict.
func (l *lab) auditAfter(removal, verdict string) func(context.Context, workload) (usage, error) {
	return func(ctx context.Context, w workload) (usage, error) {
		if removal != "" {
			if err := l.exec(ctx, "SYSTEM START MERGES logs", "DELETE FROM logs WHERE "+removal, "SYSTEM STOP MERGES logs"); err != nil {
				return usage{}, err
			}
		}

		before, err := cpuOf(l.clickhouse.Process)
		if err != nil {
			return usage{}, err
		}
		u, err := l.runAudit(w, verdict)
		if err != nil {
			return u, err
		}
		after, err := cpuOf(l.clickhouse.Process)
		u.serverCPU = after - before
		return u, err
	}
}

// runAudit reads the peak for as long as the process lives, since it ends by itself.
func (l *lab) runAudit(w workload, verdict string) (u usage, err error) {
	file, err := l.configure(w, sinkSetup{mapping: positionKeys})
	if err != nil {
		return u, err
	}
	began := time.Now()
	p, err := l.start(l.binary, "audit", "--config", file, "--from", "earliest", "--to", "latest")
	if err != nil {
		return u, err
	}

	for ; !p.Exited(); time.Sleep(10 * time.Millisecond) {
		u.peakMiB = max(u.peakMiB, peakOf(p.PID()))
	}
	state := p.Wait()
	u.cpu = (state.UserTime() + state.SystemTime()).Seconds()
	u.rate = float64(w.messages) / time.Since(began).Seconds()

	if log := p.Log(); !strings.Contains(log, verdict) {
		return u, fmt.Errorf("the audit does not say %q:\n%s", verdict, log[max(0, len(log)-3000):])
	}
	return u, nil
}

// peakOf is 0 for a process that has just ended.
func peakOf(pid int) (mib float64) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	status, _ := proc.NewStatus() // which is empty after an error
	return float64(status.VmHWM) / (1 << 20)
}
