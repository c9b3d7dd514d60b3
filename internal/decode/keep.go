package decode

import (
	"chsink/internal/column"
	"chsink/source"
)

// Keeps says whether a finished row is wanted. index is the row's value for MetaIndex.
type Keeps func(m *source.Message, shard, index int) bool

// KeepOnly has FreezeShards and OfMessageOn leave out the rows that are not wanted. Those are
// placed on a shard after the last, so there must be fewer than 256 shards.
func (r *Rows) KeepOnly(keeps Keeps) { r.keeps = keeps }

// shardCount is 1 for a plan without shards.
func (p *Plan) shardCount() int {
	if p.sharder == nil {
		return 1
	}
	return p.sharder.shards
}

// placeUnlessUnwanted counts the row that has just been finished, and gives it its shard, or the one after the last.
func (r *Rows) placeUnlessUnwanted() error {
	index := r.currentIndex()
	r.count++

	if r.plan.sharder == nil {
		r.places = append(r.places[:r.count-1], 0)
	} else if err := r.assignShard(); err != nil {
		return err
	}

	place := &r.places[r.count-1]
	if !r.keeps(r.message, int(*place), index) {
		*place = uint8(r.plan.shardCount())
	}
	return nil
}

// freezeWanted is FreezeShards for rows of which some may be unwanted.
func (r *Rows) freezeWanted(blocks []column.Block) []column.Block {
	shards := r.plan.shardCount()
	r.complete()
	r.scatter(r.places[:r.count], shards+1)
	r.reset()

	for _, builders := range r.shards {
		blocks = append(blocks, r.plan.Schema.Freeze(builders))
	}
	return blocks[:len(blocks)-1]
}
