package store

import (
	"context"

	"chsink/internal/decode"
	"chsink/internal/history"
)

// Histories tells a change stream what its keys have had before. A Cluster of real servers is one, and a model need not be.
type Histories interface {
	ReadHistory(ctx context.Context, q *history.Query, visit func(history.Row) error) error
	FindDeadLetters(ctx context.Context, search history.Search, visit func(*decode.Letter) error) error
}

var _ Histories = realCluster{}
