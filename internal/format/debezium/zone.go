package debezium

import (
	"time"

	"chsink/internal/column"
)

// Zone is that of the timestamps that have none. It is nil for UTC. TimeZone must be empty or a
// known zone, which the configuration checks when it is loaded.
func (o Options) Zone() *time.Location {
	zone, _ := column.LoadZone(o.TimeZone)
	if zone == time.UTC {
		return nil
	}
	return zone
}
