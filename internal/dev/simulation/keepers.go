package simulation

import (
	"context"
	"slices"
	"strconv"

	"chsink/internal/checkpoint"
	"chsink/source"
)

// keeperStore is a member's access to one checkpoint, through a real Keeper.
type keeperStore struct {
	// name is that of the checkpoint, and intentStore what its assignments say.
	name, intentStore string
	partitions        []*partition
	keeper            *checkpoint.Keeper
}

func (s *keeperStore) find(name string) *partition {
	return s.partitions[slices.IndexFunc(s.partitions, func(p *partition) bool { return p.Name == name })]
}

// keepers is what the clients of NATS and RocketMQ have in common.
//
// The order in which goroutines get a Keeper's turn must follow from the seed. So each goes to
// the Keeper straight from an event of its own, which has woken no other.
type keepers struct {
	*member
	// life ends when the member leaves, and with it all that the member does by itself.
	life    context.Context
	endLife context.CancelFunc
}

func newKeepers(m *member) keepers {
	life, endLife := context.WithCancel(context.Background())
	return keepers{member: m, life: life, endLife: endLife}
}

// newID names a member as no other has been named.
func (k keepers) newID() string {
	k.broker.joined++
	return k.process.name + "-" + strconv.Itoa(k.broker.joined)
}

// assignClaims starts a holding for each claim, and runs outside the scheduler's goroutine.
func (k keepers) assignClaims(s *keeperStore, claims []*checkpoint.Claim, onlyReplays bool) {
	for _, claim := range claims {
		_ = k.locally("has claimed "+claim.Partition+" of "+s.name, func() {
			if k.stopping {
				return
			}
			p := s.find(claim.Partition)
			p.noteStored(int64(claim.Position))
			assignment := &source.Assignment{Partition: &p.Partition, Start: claim.Position, Intent: claim.Intent, IntentStore: s.intentStore}
			k.assign(&holding{partition: p, assignment: assignment, store: s, claim: claim, onlyReplays: onlyReplays})
		})
	}
}

// noteStored learns of a position in a checkpoint. Only a Keeper reads those, so a fault of
// its own shows in the tables, and is not hidden by a model that disagrees with it.
func (p *partition) noteStored(position int64) {
	p.furthest = max(p.furthest, position)
	p.committed = p.furthest
}

// writeStep is the key under which a context says what its swap is for. Without it that is stepClaim.
type writeStep struct{}

func stepOfSwap(ctx context.Context) step {
	if s, isSet := ctx.Value(writeStep{}).(step); isSet {
		return s
	}
	return stepClaim
}

// write stores the offsets, in one checkpoint after another if they have several.
func (k keepers) write(ctx context.Context, intent string, offsets []offset) error {
	purpose := stepConfirm
	if intent != "" {
		purpose = stepRecord
	}
	ctx = context.WithValue(ctx, writeStep{}, purpose)

	for len(offsets) > 0 {
		s := offsets[0].Partition.store
		var own, others []offset
		for _, o := range offsets {
			if o.Partition.store == s {
				own = append(own, o)
			} else {
				others = append(others, o)
			}
		}
		if err := k.writeTo(ctx, s, intent, own); err != nil {
			return err
		}
		offsets = others
	}
	return nil
}

func (k keepers) writeTo(ctx context.Context, s *keeperStore, intent string, offsets []offset) error {
	var marks []checkpoint.Mark
	for _, o := range offsets {
		marks = append(marks, checkpoint.Mark{Claim: o.Partition.claim, Position: source.Position(o.Position)})
	}

	subject := describeOffsets(offsets)
	if err := k.process.call(ctx, call{step: stepGeneration, subject: subject}, func() error { return nil }); err != nil {
		return err
	}
	if err := s.keeper.Write(ctx, intent, marks); err != nil {
		return err
	}
	return k.locally("has stored "+subject, func() {
		for _, o := range offsets {
			o.Partition.partition.noteStored(o.Position)
		}
	})
}

func describeOffsets(offsets []offset) (text string) {
	for _, o := range offsets {
		text += o.Partition.partition.String() + "@" + itoa(o.Position) + " "
	}
	return text
}
