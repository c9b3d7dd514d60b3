package config

import (
	"cmp"
	"time"

	"chsink/source"
)

func (p *problems) completeSource(path string, s *Source) {
	p.choose(path+".type", &s.Type, p.drivers.types()...)
	driver, known := p.drivers.find(s.Type)
	p.checkAddresses(path+".brokers", s.Brokers, exampleAddress(driver))
	p.choose(path+".on_offset_lost", &s.OnOffsetLost, "earliest", "stop")
	s.Group = cmp.Or(s.Group, "chsink")
	s.SessionTimeout = cmp.Or(s.SessionTimeout, 30*time.Second)
	if s.SessionTimeout < time.Second {
		p.add(path+".session_timeout", "must be at least 1s")
	}

	p.completeTLS(path+".tls", &s.TLS)
	p.completeSecret(path+".password", &s.Password, &s.PasswordFile)
	if s.Username == "" && s.Password != "" {
		p.add(path+".username", "is required with a password")
	}
	p.completeRegistry(path+".schema_registry", &s.Registry)

	if known {
		s.connection = section{p, path, driver}.completeConnection(s)
	}
}

// Connection is the part of a driver's configuration that the source's keys decide.
// The caller adds the group, the topics, the buffer and the logger.
func (s *Source) Connection() source.Config {
	c := s.connection
	c.TLS = s.TLS.Settings()
	c.Password = s.Password.Following(s.PasswordFile)
	return c
}

// TopicOf describes one of the mapping's topics to its source.
func (m *Mapping) TopicOf(name string) source.Topic {
	return source.Topic{
		Name:            name,
		Start:           source.Start(m.StartFrom),
		ChunkMessages:   m.Batch.Rows,
		MaxMessageBytes: int(m.MaxMessageBytes),
		Tags:            m.Tags,
		SQL92:           m.SQL92,
		ExactlyOnce:     m.Delivery == ExactlyOnce,
		DeadLetterTopic: m.DeadLetters.Topic,
		Options:         m.TopicOptions,
	}
}
