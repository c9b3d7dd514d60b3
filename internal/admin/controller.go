package admin

import (
	"context"
	"fmt"
	"strconv"

	"chsink/internal/config"
	"chsink/internal/status"
	"chsink/source"
)

// Controller is the daemon. An empty mapping stands for the only one.
type Controller interface {
	Status() status.Status
	// Token is empty if none is configured.
	Token() string
	// Peers and ServesProfiles are http.peers and http.pprof, as they are in force.
	Peers() []string
	ServesProfiles() bool
	// Tables lists those of a mapping with table_from_topic. The caller owns the result.
	Tables(mapping string) (status.Tables, error)

	// DeadLetters lists a mapping's last few, the latest first.
	DeadLetters(mapping string) ([]status.DeadLetter, error)
	LetterTable

	// Pause stops the reading, and returns when what has been read is confirmed, or cannot be.
	Pause(ctx context.Context, mapping string) (Paused, error)
	// Unpause undoes Pause, and nothing else.
	Unpause(mapping string) error
	// Resume undoes Pause. If there is none to undo, it has a mapping go on that has paused itself.
	Resume(mapping string) (Resumed, error)

	Membership(ctx context.Context, s Seek) (Membership, error)
	// Seek moves the chosen partitions that this instance holds. The mapping must be paused.
	Seek(ctx context.Context, s Seek) ([]status.Partition, error)
}

// Paused is the answer to a pause.
type Paused struct {
	// Unconfirmed says why not all that was read has been confirmed. It is empty if all has.
	Unconfirmed string `json:"unconfirmed,omitempty"`
}

// Resumed is the answer to a resume.
type Resumed struct {
	// NotPaused says that there was nothing to end.
	NotPaused bool `json:"not_paused,omitempty"`
}

// Seek says which partitions to move, and where to. An empty Topic or Partition stands for all.
type Seek struct {
	Mapping, Topic, Partition string
	// To is earliest, latest, a time or an offset.
	To string
}

// CoversTopic reports whether the seek is about a topic.
func (s Seek) CoversTopic(topic string) bool { return s.Topic == "" || s.Topic == topic }

// CoversPartition reports whether the seek is about the partitions of that name.
func (s Seek) CoversPartition(name string) bool { return s.Partition == "" || s.Partition == name }

// Target parses To.
func (s Seek) Target() (source.Target, error) {
	if offset, err := strconv.ParseInt(s.To, 10, 64); err == nil && offset >= 0 {
		return source.Target{Offset: &offset}, nil
	}
	var start config.Start
	if err := start.UnmarshalText([]byte(s.To)); err != nil {
		return source.Target{}, fmt.Errorf("%q is not earliest, latest, an offset or a time like 2025-03-04T05:06:07Z", s.To)
	}
	return source.Target{Start: source.Start(start)}, nil
}

// Membership is an instance's place in a mapping's group.
type Membership struct {
	Self    string   `json:"self"`
	Members []string `json:"members"`
	// Held counts the chosen partitions that it has, and Total all of them.
	Held  int `json:"held"`
	Total int `json:"total"`
}
