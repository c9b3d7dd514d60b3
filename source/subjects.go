package source

// SubjectLog is a Locator whose topic is one log, in which each message has a subject. Its partitions
// are filters on those subjects, and are named after them, so they change with the configuration.
//
//  1. An offset names one message of the whole topic, and a partition has only some of the offsets.
//  2. Locate gives the same latest position for all partitions, and Reread takes any filter.
//  3. Confirmed has the filters that the group reads, whichever this source is configured for.
//  4. A message's Key is its subject, and so does not identify a row.
type SubjectLog interface {
	Locator
	// Origin is the earliest position of a topic from which nothing has been deleted.
	Origin() Position
}
