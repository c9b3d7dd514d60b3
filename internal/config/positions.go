package config

import "chsink/source"

// KeepsPositions reports whether the mapping's dead letters must have nothing of their messages.
func (m *Mapping) KeepsPositions() bool { return m.DeadLetters.Keep == KeepPosition }

// checkKeep refuses dead letters without their messages on a source that could not fetch those for a replay.
func (s section) checkKeep(m *Mapping) {
	_, canReread := s.driver.Prototype.(source.Rereader)
	if canReread || s.driver.Prototype == nil || !m.KeepsPositions() {
		return
	}

	const why = "position needs a source that can read a message again for a replay, and one of type %s cannot; "
	if s.given("dead_letters.keep") {
		s.refuse("dead_letters.keep", why+"use message", s.driver.Type)
	} else {
		s.problems.add("dead_letters.keep", why+"give %s its own dead_letters: {keep: message}", s.driver.Type, s.path)
	}
}
