package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"chsink/source/internal/pace"
)

const (
	// leaveTimeout is how long a source that stops tries to leave its group.
	leaveTimeout = 2 * time.Second
	// maxFormerMembers bounds the member ids that wait for a coordinator. Older ones time out by themselves.
	maxFormerMembers = 8
)

// formerMembers are the ids of ended sessions that the group may still count as members. A
// rebalance would wait for each until its session timeout. One goroutine at a time uses them.
type formerMembers struct {
	brokers *directory
	group   string
	ids     []string
}

func (f *formerMembers) add(id string) {
	f.ids = append(f.ids, id)
	if len(f.ids) > maxFormerMembers {
		f.ids = slices.Delete(f.ids, 0, 1)
	}
}

// dismissAll tries until the group has let all of them go, or ctx ends.
func (f *formerMembers) dismissAll(ctx context.Context) {
	f.dismiss(ctx)
	for len(f.ids) > 0 && pace.Wait(ctx, problemRefresh) {
		f.dismiss(ctx)
	}
}

// dismiss tries once for each of them.
func (f *formerMembers) dismiss(ctx context.Context) {
	f.ids = slices.DeleteFunc(f.ids, func(id string) bool { return f.leave(ctx, id) })
}

// leave reports whether the coordinator has given its last word on the member.
func (f *formerMembers) leave(ctx context.Context, id string) (done bool) {
	coordinator, err := f.brokers.lineToCoordinator(ctx)
	if err != nil {
		return false
	}

	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group = f.group
	req.MemberID = id
	req.Members = []kmsg.LeaveGroupRequestMember{{MemberID: id}}
	resp, err := req.RequestWith(ctx, coordinator)
	if err != nil || kerr.IsRetriable(kerr.ErrorForCode(resp.ErrorCode)) {
		f.brokers.forgetCoordinator()
		return false
	}
	return true
}
