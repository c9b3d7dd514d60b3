package status

import (
	"cmp"
	"slices"
)

// mostPartitions is the most entries of a mapping's Partitions.
const mostPartitions = 500

// Partition is one partition that this instance holds.
type Partition struct {
	Topic       string `json:"topic"`
	Partition   string `json:"partition"`
	Confirmed   int64  `json:"confirmed"`
	LagMessages int64  `json:"lag_messages"`
	// LagUnknown says that its end is not known, so LagMessages is a lower bound.
	LagUnknown bool `json:"lag_unknown"`
}

// Compare orders by topic and then by partition. A shorter name comes first, so 9 is before 10.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), len(p.Partition)-len(other.Partition), cmp.Compare(p.Partition, other.Partition))
}

// ListPartitions sorts partitions in place. If there are too many, it keeps those with unknown
// lag, and then those furthest behind.
func ListPartitions(partitions []Partition) []Partition {
	if len(partitions) > mostPartitions {
		slices.SortFunc(partitions, func(a, b Partition) int {
			if a.LagUnknown != b.LagUnknown {
				if a.LagUnknown {
					return -1
				}
				return 1
			}
			return cmp.Or(cmp.Compare(b.LagMessages, a.LagMessages), a.Compare(b))
		})
		partitions = partitions[:mostPartitions]
	}
	slices.SortFunc(partitions, Partition.Compare)
	return partitions
}
