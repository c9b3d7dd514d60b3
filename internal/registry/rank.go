package registry

import "strings"

// rank is how strong a subject's claim to a topic's messages is. The highest wins.
type rank int

const (
	// foreign is another topic's subject, outside the default context. It never gives an id its schema.
	foreign rank = iota
	// recordElsewhere is a record's name, outside the default context.
	recordElsewhere
	// anyOfDefault is another topic's subject in the default context, or one that cannot be seen.
	anyOfDefault
	// related is a record's name in the default context, or the subject of a topic that this one may be a copy of.
	related
	// own is named after the topic, or after the topic and a record. All the others are guesses.
	own
)

// rankOf reads a subject as RECORD, TOPIC-value, TOPIC-key or TOPIC-RECORD. A record's name has no hyphen.
func rankOf(subject string, id schemaID) rank {
	contextName, bare := splitSubject(subject)
	isOfDefault := contextName == defaultContext

	hyphen := strings.LastIndexByte(bare, '-')
	if hyphen < 0 {
		if isOfDefault {
			return related
		}
		return recordElsewhere
	}

	topic, rest := bare[:hyphen], bare[hyphen+1:]
	hasRecord := rest != "value" && rest != "key"
	switch {
	case bare == id.subject(), hasRecord && topic == id.topic:
		return own
	case strings.Contains(delimited(id.topic), delimited(topic)):
		return related
	case isOfDefault:
		return anyOfDefault
	}
	return foreign
}

// delimited has a dot before and after each part of a topic's name.
func delimited(topic string) string {
	return "." + strings.NewReplacer("-", ".", "_", ".").Replace(topic) + "."
}
