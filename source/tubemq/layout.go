package tubemq

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"

	"chsink/internal/tubewire"
)

const (
	// indexUnit is the distance between two offsets: the size of an index entry.
	indexUnit = 28
	// storeStride is the distance between the partition ids of two stores.
	storeStride = 10000
	// maxPartitions is the most that a topic may have.
	maxPartitions = 1 << 16
)

// partitionKey names a partition.
type partitionKey struct {
	topic      string
	broker, id int
}

func (k partitionKey) name() string { return fmt.Sprintf("%d/%d", k.broker, k.id) }

func (k partitionKey) String() string { return "partition " + k.name() + " of " + k.topic }

func (k partitionKey) compare(other partitionKey) int {
	return cmp.Or(cmp.Compare(k.topic, other.topic), cmp.Compare(k.broker, other.broker), cmp.Compare(k.id, other.id))
}

// placement is a partition as the master lists it.
type placement struct {
	partitionKey
	// number counts the topic's partitions on its broker.
	number int
	open   bool
}

// parseBrokers reads entries like id:host:port, where a blank port is the default.
func parseBrokers(entries []string, overTLS bool) (map[int]string, error) {
	addresses := map[int]string{}
	for _, entry := range entries {
		parts := strings.Split(entry, ":")
		id, err := strconv.Atoi(parts[0])
		if err != nil || len(parts) != 3 {
			return nil, fmt.Errorf("%w: the broker %.80q", tubewire.ErrMalformed, entry)
		}
		port := strings.TrimSpace(parts[2])
		if port == "" && overTLS {
			port = "8124"
		} else if port == "" {
			port = "8123"
		}
		addresses[id] = net.JoinHostPort(parts[1], port)
	}
	return addresses, nil
}

// parseTopic reads topic#broker:stores:partitions:status,… as consumers get it, or
// topic#broker:partitions:stores,…#maxBytes as producers do.
func parseTopic(entry string, forProducer bool) (topic string, all []placement, maxBytes int, err error) {
	topic, rest, _ := strings.Cut(entry, "#")
	brokers, limit, _ := strings.Cut(rest, "#")
	maxBytes, _ = strconv.Atoi(limit) // it may be empty
	for item := range strings.FieldsFuncSeq(brokers, func(r rune) bool { return r == ',' }) {
		broker, stores, partitions, status := 0, 0, 0, 1
		if forProducer {
			_, err = fmt.Sscanf(item, "%d:%d:%d", &broker, &partitions, &stores)
		} else {
			_, err = fmt.Sscanf(item, "%d:%d:%d:%d", &broker, &stores, &partitions, &status)
		}
		if err != nil || min(broker, stores, partitions) < 0 || max(stores, partitions) > storeStride || len(all)+stores*partitions > maxPartitions {
			return "", nil, 0, fmt.Errorf("%w: the topic %.200q", tubewire.ErrMalformed, entry)
		}
		for n := range stores * partitions {
			all = append(all, placement{partitionKey{topic, broker, n/partitions*storeStride + n%partitions}, n, status == 1})
		}
	}
	return topic, all, maxBytes, nil
}
