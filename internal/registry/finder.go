package registry

import "chsink/source"

// Finder finds the schemas of messages in a cache. It keeps the last one, which the next message
// mostly has too. It serves one goroutine, and a copy can serve another.
type Finder[S any] struct {
	cache *Cache[S]
	frame Frame

	lastID    schemaID
	last      S
	lastGuess *guess
}

// Finder makes one.
func (c *Cache[S]) Finder() Finder[S] { return Finder[S]{cache: c} }

// Unframe returns the schema of a message's value or key, and the frame, which is valid until
// the next call. It fails with NotLoaded, or with the reason why the message is a dead letter.
func (f *Finder[S]) Unframe(m *source.Message, part Part) (schema S, frame *Frame, err error) {
	// No field of Protobuf starts like a prefix, so a header beside one was copied from another message.
	// But after Apicurio's headers there may be indexes, which do.
	framing := &f.cache.client.framing
	if len(m.Headers) > 0 && f.cache.kind == "PROTOBUF" && !framing.isApicurio && hasPrefix(part.Of(m)) {
		err = framing.splitPrefix(m, part, &f.frame)
	} else {
		err = framing.split(m, part, &f.frame)
	}
	if err != nil {
		return schema, nil, err
	}

	err = f.find(f.frame.id)
	return f.last, &f.frame, err
}

// IsFramed reports whether a part of a message names a schema, before it or in a header.
func (f *Finder[S]) IsFramed(m *source.Message, part Part) bool {
	if hasPrefix(part.Of(m)) {
		return true
	}
	found, _ := f.cache.client.framing.splitByHeaders(m, part, &f.frame) // Unframe reports the error
	return found
}

// Strip removes an id in front of text that can be read without its schema. The id is looked up,
// so that a message that only starts like a frame is not taken for one.
func (f *Finder[S]) Strip(m *source.Message, part Part) ([]byte, error) {
	if text := part.Of(m); f.cache.client == nil || !hasPrefix(text) {
		return text, nil
	}
	if err := f.cache.client.framing.splitPrefix(m, part, &f.frame); err != nil {
		return nil, err
	}
	return f.frame.Body, f.find(f.frame.id)
}

// find makes an id's schema the last one.
func (f *Finder[S]) find(id schemaID) error {
	if id == f.lastID && !f.lastGuess.isDue() {
		return nil
	}
	schema, g, err := f.cache.lookUp(id)
	if err == nil {
		f.lastID, f.last, f.lastGuess = id, schema, g
	}
	return err
}
