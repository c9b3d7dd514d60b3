package rocketmq

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// mostRequests bounds those about queues that one step has under way.
	mostRequests = 64
	// patience is how long one broker is waited for while others have answered.
	patience = time.Second
)

// askBrokers asks them side by side, and returns the answers that have come within patience of
// the first. It fails only if there is none.
func askBrokers[T any](ctx context.Context, brokers []string, ask func(ctx context.Context, broker string) (T, error)) (map[string]T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var mu sync.Mutex
	var requests sync.WaitGroup
	var failure error
	answers := map[string]T{}
	for _, broker := range brokers {
		requests.Go(func() {
			answer, err := ask(ctx, broker)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failure = errors.Join(failure, err)
				return
			}
			answers[broker] = answer
			time.AfterFunc(patience, cancel)
		})
	}
	requests.Wait()

	if len(answers) == 0 {
		return nil, failure
	}
	return answers, nil
}

// askQueues asks about queues side by side. The first failure ends the rest, so that a broker
// that hangs costs one deadline. The answers that came before it are returned with it.
func askQueues[T any](ctx context.Context, keys []queueKey, ask func(context.Context, queueKey) (T, error)) (map[queueKey]T, error) {
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(mostRequests)

	var mu sync.Mutex
	answers := map[queueKey]T{}
	for _, key := range keys {
		requests.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			answer, err := ask(ctx, key)
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			answers[key] = answer
			return nil
		})
	}
	err := requests.Wait()
	return answers, err
}
