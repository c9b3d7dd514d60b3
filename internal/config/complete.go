package config

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"chsink/internal/cluster"
	"chsink/internal/decode"
	"chsink/internal/spelling"
)

// DefaultMaxMessageBytes is the default of max_message_bytes.
const DefaultMaxMessageBytes = 16 * MiB

// complete fills in the defaults and checks what no single value shows.
func (p *problems) complete(c *Config) {
	if len(c.Sources) == 0 {
		p.add("sources", "is required, like sources: {%s}", p.drivers.exampleSource())
	}
	for name, s := range c.Sources {
		p.completeSource("sources."+name, s)
	}
	p.completeClickHouse(&c.ClickHouse)

	c.DeadLetters.Table = cmp.Or(c.DeadLetters.Table, "sink_dead_letters")
	p.choose("dead_letters.keep", &c.DeadLetters.Keep, KeepMessage, KeepPosition)
	c.Handlers = cmp.Or(c.Handlers, runtime.GOMAXPROCS(0))
	c.ShutdownTimeout = cmp.Or(c.ShutdownTimeout, 25*time.Second)
	c.MemoryLimit = cmp.Or(c.MemoryLimit, 256*MiB)
	c.HTTP.Listen = cmp.Or(c.HTTP.Listen, "127.0.0.1:9108")
	if c.Handlers > 1024 {
		p.add("handlers", "may be at most 1024; 0 gives one for each core")
	}
	if c.MemoryLimit < 64*MiB {
		p.add("memory_limit", "must be at least 64MiB")
	}

	p.checkAddress("http.listen", c.HTTP.Listen, "127.0.0.1:9108")
	p.completeSecret("http.token", &c.HTTP.Token, &c.HTTP.TokenFile)
	if len(c.HTTP.Peers) > 0 {
		p.checkAddresses("http.peers", c.HTTP.Peers, "sink-2:9108")
	}
	c.HTTP.MetricMappings = cmp.Or(c.HTTP.MetricMappings, 200)
	p.choose("log.level", &c.Log.Level, "info", "debug", "warn", "error")
	p.choose("log.format", &c.Log.Format, "text", "json")

	p.completeMappings(c)
}

// choose checks that a value is one of the valid ones; the first is the default.
func (p *problems) choose(path string, value *string, valid ...string) {
	p.choices[path] = valid
	*value = cmp.Or(*value, valid[0])
	if !slices.Contains(valid, *value) {
		p.add(path, "%q is not supported; use %s", *value, strings.Join(valid, " or "))
	}
}

func (p *problems) checkAddress(path, address, example string) {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || strings.ContainsAny(address, "/@") {
		// Not repeated, as a URL may hold a password.
		p.add(path, "must be a host and a port, like %s", example)
	}
}

func (p *problems) checkAddresses(path string, addresses []string, example string) {
	if len(addresses) == 0 {
		p.add(path, "is required, like [%s]", example)
	}
	for i, address := range addresses {
		if item := fmt.Sprintf("%s[%d]", path, i); p.variables[path] == "" {
			p.checkAddress(item, address, example)
		} else {
			p.checkAddress(path, address, example)
		}
	}
}

func (p *problems) completeMappings(c *Config) {
	if len(c.Mappings) == 0 {
		p.add("mappings", "is required, like mappings: [{topic: orders, table: orders}]")
	}
	type subscription struct{ source, group, topic string }
	readers, names := map[subscription]string{}, map[string]string{}
	for i, m := range c.Mappings {
		path := fmt.Sprintf("mappings[%d]", i)
		p.completeMapping(path, m, c)
		repeated := false
		for _, topic := range m.Topics {
			s := subscription{m.Source, m.Group, topic}
			if other, taken := readers[s]; taken {
				repeated = true
				p.add(path, "topic %q is already read by %s in group %q; give one of them another group", topic, other, m.Group)
			}
			readers[s] = path
		}
		if other, taken := names[m.Name]; taken && !repeated && m.Name != "" {
			p.add(path+".name", "%s is also called %q; give one of them a name", other, m.Name)
		}
		names[m.Name] = path
	}
	p.completeStreams(c.Mappings)
}

func (p *problems) completeMapping(path string, m *Mapping, c *Config) {
	switch {
	case m.TopicPattern != "":
		p.checkPattern(path, m)
	case m.TableFromTopic != "":
		p.add(path+".table_from_topic", "needs a topic_pattern, whose groups it can name as $1")
	case m.Topic != "" && len(m.Topics) > 0:
		p.add(path+".topics", "topic is set too; keep one of them")
	case m.Topic != "":
		m.Topics = []string{m.Topic}
	case len(m.Topics) == 0 && !p.given(path+".topics") || slices.Contains(m.Topics, ""):
		p.add(path+".topic", "is required: the topic to read, or topics: [a, b]")
	case len(m.Topics) == 0:
		p.add(path+".topics", "must name at least one topic")
	}
	if m.Table == "" && m.TableFromTopic == "" {
		p.add(path+".table", "is required: the ClickHouse table to fill")
	}

	if len(m.Topics) == 1 {
		m.Name = cmp.Or(m.Name, m.Topics[0])
	}
	m.Name = cmp.Or(m.Name, m.Table, m.TopicPattern)
	m.Database = cmp.Or(m.Database, c.ClickHouse.Database)

	p.inherit(path, m, c)
	p.completeFormat(path, m, c.Sources[m.Source])
	p.completeRoutes(path, m)
	p.completeSchema(path+".schema", m)
	p.checkSettings(path+".settings", m.Settings)
	p.choose(path+".delivery", &m.Delivery, AtLeastOnce, ExactlyOnce, BestEffort)
	p.choose(path+".on_view_error", &m.OnViewError, WaitForView, DeadLetterView)
	p.completeLimits(path, m, c.MemoryLimit)
	p.checkColumns(path, m.Columns)
	p.checkSignal(path, m)
}

func (p *problems) checkPattern(path string, m *Mapping) {
	// It is compiled as written first, so that an error quotes the user's own text.
	pattern, err := regexp.Compile(m.TopicPattern)
	if err == nil {
		m.pattern, err = regexp.Compile("^(?:" + m.TopicPattern + ")$")
	}

	switch {
	case m.Topic != "" || len(m.Topics) > 0:
		p.add(path+".topic_pattern", "topic or topics is set too; keep one of them")
	case err != nil:
		p.add(path+".topic_pattern", "%v", err)
	case m.TableFromTopic != "" && m.Table != "":
		p.add(path+".table_from_topic", "table is set too; keep one of them")
	default:
		for _, reference := range groupReference.FindAllStringSubmatch(m.TableFromTopic, -1) {
			if reference[1] == "" || int(reference[1][0]-'0') > pattern.NumSubexp() {
				p.add(path+".table_from_topic", "%s is no group of topic_pattern; $0 is the whole topic, and $1 the first group in brackets", reference[0])
			}
		}
	}
}

func (p *problems) checkColumns(path string, columns []decode.Rule) {
	for i := range columns {
		p.checkColumn(fmt.Sprintf("%s.columns[%d]", path, i), &columns[i], columns[:i])
	}
}

// inherit takes what a mapping does not set from its source and the top level.
func (p *problems) inherit(path string, m *Mapping, c *Config) {
	m.DeadLetters.Table = cmp.Or(m.DeadLetters.Table, c.DeadLetters.Table)
	m.DeadLetters.TTL = cmp.Or(m.DeadLetters.TTL, c.DeadLetters.TTL)
	own := path + ".dead_letters"
	inheritsKeep := m.DeadLetters.Keep == ""
	p.choose(own+".keep", &m.DeadLetters.Keep, KeepMessage, KeepPosition)
	if inheritsKeep {
		m.DeadLetters.Keep = c.DeadLetters.Keep
	}
	if !p.given(own+".stop") && !p.given(own+".table") && !p.given(own+".topic") {
		m.DeadLetters.Stop = c.DeadLetters.Stop
		m.DeadLetters.Topic = c.DeadLetters.Topic
		own = "dead_letters"
	}
	if m.DeadLetters.Stop && m.DeadLetters.Topic != "" {
		p.add(own+".topic", "stop is set too; keep one of them")
	} else if slices.Contains(m.Topics, m.DeadLetters.Topic) && m.DeadLetters.Topic != "" {
		p.add(own+".topic", "%s reads this topic, so its dead letters would go round for ever; name another", path)
	}

	names := slices.Sorted(maps.Keys(c.Sources))
	m.Source = strings.ToLower(m.Source)
	if m.Source == "" && len(names) == 1 {
		m.Source = names[0]
	}
	switch s := c.Sources[m.Source]; {
	case s != nil:
		m.Group = cmp.Or(m.Group, s.Group)
		if !p.given(path + ".start_from") {
			m.StartFrom = s.StartFrom
		}
		if driver, known := p.drivers.find(s.Type); known {
			section{p, path, driver}.completeTopic(m)
		}
	case len(names) == 0 || p.given("sources."+m.Source): // reported there
	case m.Source == "":
		p.add(path+".source", "is required with several sources; use %s", strings.Join(names, " or "))
	default:
		p.add(path+".source", "there is no source %q; %s", m.Source, spelling.Suggest(m.Source, names))
	}
}

func (p *problems) completeLimits(path string, m *Mapping, memory Size) {
	count := func(key string, value *int, fallback, most int) {
		if !p.given(path + key) {
			*value = fallback
		} else if *value < 1 || *value > most {
			p.add(path+key, "must be from 1 to %d", most)
		}
	}
	// An insert must stay one block, and the server cuts those at 1,048,449 rows.
	count(".batch.rows", &m.Batch.Rows, 200_000, 1_000_000)
	count(".retry.attempts", &m.Retry.Attempts, 3, 1_000_000)

	memory = max(memory, 64*MiB)
	size := func(key string, value *Size, fallback, share Size) {
		*value = cmp.Or(*value, min(fallback, memory/share))
		if needed := *value * share; needed > memory {
			p.add(path+key, "%v needs a memory_limit of at least %v; raise that or lower this", *value, needed)
		}
	}
	size(".batch.bytes", &m.Batch.Bytes, 32*MiB, 4)
	if m.Signal == "" {
		size(".max_message_bytes", &m.MaxMessageBytes, DefaultMaxMessageBytes, 4)
	} else {
		// Rows take three times their size while they grow and are frozen, beside the batch that they join.
		size(".max_message_bytes", &m.MaxMessageBytes, DefaultMaxMessageBytes, 16)
		m.maxRowBytes = 2 * max(m.MaxMessageBytes, min(DefaultMaxMessageBytes, memory/16))
	}

	m.InsertTimeout = cmp.Or(m.InsertTimeout, cluster.DefaultInsertTimeout).Truncate(time.Millisecond)
	if m.InsertTimeout < time.Second || m.InsertTimeout > time.Hour {
		p.add(path+".insert_timeout", "must be from 1s to 1h")
	}

	m.Batch.Interval = cmp.Or(m.Batch.Interval, time.Second)
	r := &m.Retry
	r.MaxBackoff = cmp.Or(r.MaxBackoff, max(10*time.Second, r.MinBackoff))
	r.MinBackoff = cmp.Or(r.MinBackoff, min(100*time.Millisecond, r.MaxBackoff))
	if r.MinBackoff > r.MaxBackoff {
		p.add(path+".retry.min_backoff", "is longer than max_backoff (%v); lower it", r.MaxBackoff)
	}
}

func (p *problems) checkColumn(path string, c *decode.Rule, earlier []decode.Rule) {
	c.DeclaredAt(p.place(path))
	switch {
	case c.Name == "":
		p.add(path+".name", "is required: the column's name in the table")
	case slices.ContainsFunc(earlier, func(other decode.Rule) bool { return other.Name == c.Name }):
		p.add(path+".name", "column %q has two entries; merge them", c.Name)
	case c.Scale != nil && *c.Scale > 76:
		p.add(path+".scale", "may be at most 76")
	case c.Meta != "" && len(c.From) > 0:
		p.add(path+".meta", "from is set too; keep one of them")
	case c.Value != nil && (c.Meta != "" || len(c.From) > 0):
		p.add(path+".value", "from or meta is set too; keep one of them")
	case p.given(path+".from") && (len(c.From) == 0 || slices.Contains(c.From, "")):
		p.add(path+".from", "has an empty part; write a nested path like geo.city, and a key with a dot like [geo.city]")
	}
}
