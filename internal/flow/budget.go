package flow

import (
	"context"
	"slices"
	"sync"
)

// How memory_limit is divided. What is left is for fetch responses, the program itself, and garbage.
const (
	budgetPercent    = 45 // chunks, fragments and batches
	overdraftPercent = 25 // batches that are built again while the budget is full
	decodersPercent  = 6  // the buffers of idle decoders
)

// Each group beyond the first takes groupBytes of the budget for its connections and fetch responses,
// up to two thirds of it. With less than neededByGroup for each, beside the program's own, the limit may not hold.
const (
	groupBytes      = 768 << 10
	neededByGroup   = 2 << 20
	neededByProgram = 48 << 20
)

// NeededFor is the least memory limit that holds with so many groups.
func NeededFor(groups int) int { return neededByProgram + groups*neededByGroup }

// Budget counts the bytes of all messages and rows in flight, for all mappings.
//
// For reading it only answers whether there is room. Taking never blocks, so no stage can
// deadlock on it, and the limit is overdrawn by at most one chunk for each reader. A batch that
// is built again may go beyond the limit, so that it never waits for what was read after it.
//
// mu guards the accounts' fields too. Only the signal's lock is taken under it.
type Budget struct {
	memoryLimit, forDecoders int
	// room is notified when a source that was refused may be admitted.
	room signal

	mu             sync.Mutex
	limit, ceiling int
	used, accounts int
	// rebuilding counts the reservations whose attempts have not ended.
	rebuilding int
	waiting    []*reservation
}

// reservation is a batch that waits to be built again.
type reservation struct {
	account *Account
	bytes   int
	granted chan struct{}
}

// NewBudget takes the memory limit of the whole process.
func NewBudget(memoryLimit int) *Budget {
	b := &Budget{memoryLimit: memoryLimit, forDecoders: memoryLimit * decodersPercent / 100}
	b.SetGroups(1)
	return b
}

// SetGroups leaves room for the sources of so many groups.
func (b *Budget) SetGroups(groups int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	whole := b.memoryLimit * budgetPercent / 100
	b.limit = whole - min(max(groups-1, 0)*groupBytes, whole*2/3)
	b.ceiling = b.limit + b.memoryLimit*overdraftPercent/100
	b.grantLocked()
	b.room.notify()
}

// Used is the number of bytes in flight.
func (b *Budget) Used() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// isOverdrawnBeside reports whether the ceiling has been passed even without so many of the bytes.
func (b *Budget) isOverdrawnBeside(bytes int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used-bytes > b.ceiling
}

// grantLocked admits each waiting batch that fits under the ceiling. The first is admitted in any
// case if no other is being sent, as nothing else is certain to make room.
func (b *Budget) grantLocked() {
	b.waiting = slices.DeleteFunc(b.waiting, func(r *reservation) bool {
		if b.rebuilding > 0 && b.used+r.bytes > b.ceiling {
			return false
		}
		b.rebuilding++
		b.used += r.bytes
		r.account.held += r.bytes
		close(r.granted)
		return true
	})
}

// Account is one worker's use of the budget.
type Account struct {
	budget *Budget
	held   int
}

// NewAccount returns an account that holds nothing.
func (b *Budget) NewAccount() *Account { return &Account{budget: b} }

// enrol counts a worker that starts, or with -1 one that stops.
func (a *Account) enrol(change int) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.budget.accounts += change
}

// Add takes so many bytes, or gives them back if that is negative.
func (a *Account) Add(bytes int) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.held += bytes
	b.used += bytes
	if bytes < 0 {
		b.grantLocked()
		b.room.notify()
	}
}

// admits reports whether the worker may read a chunk that is expected to take so many bytes. It may hold twice what is still free. So it
// can take two thirds, and whatever it holds, a worker that holds less is still admitted. The only
// worker of a process leaves less.
func (a *Account) admits(next int) bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.held == 0 {
		return b.used < b.limit // however large the chunk is
	}

	timesFree := 2
	if b.accounts == 1 {
		timesFree = 8
	}
	return a.held+next < timesFree*(b.limit-b.used-next)
}

// Spare is how much is left under the ceiling. It is negative while the budget is overdrawn even beyond that.
func (a *Account) Spare() int {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ceiling - b.used
}

// Tight reports whether a worker that cannot write should give its memory up.
func (a *Account) Tight() bool {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.accounts > 1 && b.used > b.limit/3
}

// Reserve waits until a batch of about that size may be built again, and takes the bytes.
// The caller gives them back with Add, and calls done when its attempt has ended.
func (a *Account) Reserve(ctx context.Context, bytes int) (done func(), err error) {
	b := a.budget
	r := &reservation{account: a, bytes: bytes, granted: make(chan struct{})}
	b.mu.Lock()
	b.waiting = append(b.waiting, r)
	b.grantLocked()
	b.mu.Unlock()

	select {
	case <-r.granted:
	case <-ctx.Done():
		if b.withdraw(r) {
			return nil, ctx.Err()
		}
	}
	return b.endRebuild, nil
}

// withdraw reports false if the reservation has been granted meanwhile.
func (b *Budget) withdraw(r *reservation) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	at := slices.Index(b.waiting, r)
	if at >= 0 {
		b.waiting = slices.Delete(b.waiting, at, at+1)
	}
	return at >= 0
}

func (b *Budget) endRebuild() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rebuilding--
	b.grantLocked()
}
