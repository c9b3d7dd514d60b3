package config

import (
	"reflect"
	"slices"
	"strings"

	"chsink/source"

	"go.yaml.in/yaml/v3"
)

// section is one source or mapping of the file, with the driver that has keys of its own there.
type section struct {
	problems *problems
	path     string
	driver   source.Driver
}

// completeConnection has the driver read and check its keys of a source. The result has no functions.
func (s section) completeConnection(shared *Source) source.Config {
	s.refuseOthersKeys(reflect.TypeFor[Source]())

	c := source.Config{Brokers: shared.Brokers, SessionTimeout: shared.SessionTimeout, TLS: shared.TLS.Settings(), Username: shared.Username}
	if shared.Password != "" || shared.PasswordFile != "" {
		c.Password = shared.Password.Following(shared.PasswordFile)
	}
	if s.driver.Options != nil {
		c.Options = s.driver.Options()
		s.readOwnKeys(reflect.ValueOf(c.Options))
		c.Options.Complete(&c, s.keys())
	}

	c.TLS = nil
	c.Password = nil
	return c
}

// completeTopic has the driver read and check its keys of a mapping.
func (s section) completeTopic(m *Mapping) {
	s.checkCapabilities(m)
	s.checkKeep(m)
	_, m.Debezium.IgnoresKeys = s.driver.Prototype.(source.SubjectLog)
	s.refuseOthersKeys(reflect.TypeFor[Mapping]())
	if s.driver.TopicOptions == nil {
		return
	}

	t := source.Topic{Start: source.Start(m.StartFrom), Options: s.driver.TopicOptions()}
	s.readOwnKeys(reflect.ValueOf(t.Options))
	t.Options.Complete(&t, s.keys())

	m.Tags = t.Tags
	m.SQL92 = t.SQL92
	m.TopicOptions = t.Options
}

// checkCapabilities refuses what the driver's sources lack the optional interface for. Without a
// prototype that is left to the pipeline, which has the open source but no line to point at.
func (s section) checkCapabilities(m *Mapping) {
	if s.driver.Prototype == nil {
		return
	}

	if _, able := s.driver.Prototype.(source.Subscriber); !able && s.given("topic_pattern") {
		if others := typesThatAre[source.Subscriber](s.problems.drivers); others != "" {
			s.refuse("topic_pattern", "applies only to a source of type %s; remove it", others)
		} else {
			s.refuse("topic_pattern", "a source of type %s cannot list its topics; name them", s.driver.Type)
		}
	}

	if _, able := s.driver.Prototype.(source.Recorder); !able && m.Delivery == ExactlyOnce {
		if others := typesThatAre[source.Recorder](s.problems.drivers); others != "" {
			s.refuse("delivery", "exactly_once needs a source of type %s, which can store an intent with an offset; use at_least_once", others)
		} else {
			s.refuse("delivery", "a source of type %s cannot deliver exactly once; use at_least_once", s.driver.Type)
		}
	}
}

// refuseOthersKeys refuses the keys that only other drivers add to typ, which is Source or Mapping.
func (s section) refuseOthersKeys(typ reflect.Type) {
	drivers := s.problems.drivers
	for _, key := range drivers.keys[typ] {
		declarers := drivers.declarers(typ, key.name)
		if slices.Contains(declarers, s.driver.Type) {
			continue
		}

		path := joinPath(s.path, key.name)
		if variable, value := lookUpVariable(path); value != "" && isOverridable(key.field.Type) {
			s.problems.variables[path] = variable
		}

		switch only := key.field.Tag.Get("only"); {
		case !s.given(key.name):
		case only == "":
			s.refuse(key.name, "applies only to a source of type %s; remove it", strings.Join(declarers, " or "))
		case !s.isEmpty(key):
			s.refuse(key.name, "applies only to %s; remove it", only)
		}
	}
}

// isEmpty reports whether a key that is given has the empty text as its value.
func (s section) isEmpty(key driverKey) bool {
	t, path := tree{s.problems}, joinPath(s.path, key.name)
	if t.variables[path] != "" {
		return false
	}
	cleaned := t.clean(t.setAside[path], key.field.Type, path)
	return cleaned != nil && cleaned.Kind == yaml.ScalarNode && cleaned.Value == ""
}

// readOwnKeys fills the driver's options, a pointer to a struct, from the keys that were set aside.
func (s section) readOwnKeys(options reflect.Value) {
	t := tree{s.problems}
	node := &yaml.Node{Kind: yaml.MappingNode}
	for key, field := range fieldsOf(options.Type().Elem()) {
		path := joinPath(s.path, key)
		if t.setAside[path] == nil {
			continue
		}
		if cleaned := t.clean(t.setAside[path], field.Type, path); cleaned != nil {
			node.Content = append(node.Content, textNode(key), cleaned)
		}
	}

	if err := t.decode(node, options, s.path); err != nil {
		t.add(s.path, "%v", err)
	}
}

// keys is the section as the driver sees it.
func (s section) keys() source.Keys {
	return source.Keys{Given: s.given, Refuse: s.refuse, Choose: s.choose, Resolve: s.problems.resolve}
}

func (s section) given(key string) bool { return s.problems.given(joinPath(s.path, key)) }

func (s section) refuse(key, format string, args ...any) {
	s.problems.add(joinPath(s.path, key), format, args...)
}

func (s section) choose(key string, value *string, valid ...string) {
	s.problems.choose(joinPath(s.path, key), value, valid...)
}
