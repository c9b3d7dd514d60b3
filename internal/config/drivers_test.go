package config

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"chsink/source"
	"chsink/source/tubemq"
)

// withKeys is a configuration whose source's keys are on line 1, and its mapping's on line 3.
func withKeys(sourceKeys, mappingKeys string) string {
	if !strings.Contains(mappingKeys, "topic_pattern") {
		mappingKeys = "topic: t, " + mappingKeys
	}
	return fmt.Sprintf("sources: {main: {brokers: [h:1], %s}}\nclickhouse: {addresses: [h:1]}\nmappings: [{table: t, %s}]", sourceKeys, mappingKeys)
}

func parse(text string, drivers []source.Driver) (*Config, error) {
	return Parse(Document{Name: "f", Folder: "/conf", Text: []byte(text)}, drivers)
}

func mustParse(t *testing.T, text string, drivers []source.Driver) *Config {
	t.Helper()
	c, err := parse(text, drivers)
	if err != nil {
		t.Fatalf("%s\n%v", text, err)
	}
	return c
}

// streams is a made-up broker. Its mode is a number, where RocketMQ's is a word.
type streams struct {
	source.Source
	source.Subscriber
}

type streamsOptions struct {
	Mode    int           `mapstructure:"mode"`
	Ack     string        `mapstructure:"ack"`
	AckWait time.Duration `mapstructure:"ack_wait"`
	Seed    string        `mapstructure:"seed_file"`
}

func (o *streamsOptions) Complete(_ *source.Config, keys source.Keys) {
	keys.Choose("ack", &o.Ack, "all", "each")
	keys.Resolve(&o.Seed)
	o.AckWait = cmp.Or(o.AckWait, time.Minute)
	if o.Mode > 3 {
		keys.Refuse("mode", "may be at most %d", 3)
	}
}

type streamsTopicOptions struct {
	Subjects []string `mapstructure:"subjects"`
}

func (*streamsTopicOptions) Complete(*source.Topic, source.Keys) {}

func withStreams() []source.Driver {
	return append(builtIn(), source.Driver{
		Type:           "streams",
		Options:        func() source.Options { return &streamsOptions{} },
		TopicOptions:   func() source.TopicOptions { return &streamsTopicOptions{} },
		ExampleAddress: "localhost:4222",
		Prototype:      (*streams)(nil),
	})
}

func TestMadeUpDriverGetsItsOwnKeys(t *testing.T) {
	t.Setenv("SINK_SOURCES_MAIN_ACK", "each")
	text := withKeys("type: streams, mode: 2, seed_file: seed", "topic_pattern: 'a.*', subjects: [x, y]")
	c := mustParse(t, text, withStreams())

	want := &streamsOptions{Mode: 2, Ack: "each", AckWait: time.Minute, Seed: "/conf/seed"}
	if got := c.Sources["main"].Connection().Options; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if got := c.Mappings[0].TopicOf("a").Options; !reflect.DeepEqual(got, &streamsTopicOptions{[]string{"x", "y"}}) {
		t.Errorf("got %+v", got)
	}

	validate := validator(t, withStreams())
	for text, valid := range map[string]bool{
		text: true, withKeys("mode: clustering", ""): true, withKeys("ack: none", ""): false, withKeys("ack_wait: 5", ""): false,
	} {
		if err := validate(text); (err == nil) != valid {
			t.Errorf("%s\nthe JSON Schema says %v", text, err)
		}
	}
}

func TestReloadSeesAChangeOfADriversKey(t *testing.T) {
	load := func(sourceKey, mappingKey string) (*Source, *Mapping) {
		c := mustParse(t, withKeys("type: streams, tls: {enabled: true}, username: u, password: p, "+sourceKey, mappingKey), withStreams())
		return c.Sources["main"], c.Mappings[0]
	}
	s, m := load("mode: 1", "subjects: [x]")
	if sameSource, sameMapping := load("mode: 1", "subjects: [x]"); !reflect.DeepEqual(s, sameSource) || !m.Equal(sameMapping) {
		t.Error("the same keys differ")
	}
	if otherSource, otherMapping := load("mode: 2", "subjects: [y]"); reflect.DeepEqual(s, otherSource) || m.Equal(otherMapping) {
		t.Error("other keys are equal")
	}
}

func TestMistakesInDriversKeysHaveTheirLine(t *testing.T) {
	const login = "username: u, password: p, "
	for text, want := range map[string]string{
		withKeys("type: streams, mode: 4", ""):              "f:1: sources.main.mode: may be at most 3",
		withKeys("type: streams, mode: broadcasting", ""):   `f:1: sources.main.mode: "broadcasting" is not a whole number of zero or more`,
		withKeys("type: streams, ack_wiat: 1s", ""):         `f:1: sources.main.ack_wiat: unknown key; did you mean "ack_wait"?`,
		withKeys("type: streams, rack: r", ""):              "f:1: sources.main.rack: applies only to a source of type kafka; remove it",
		withKeys("mode: 1", ""):                             "f:1: sources.main.mode: applies only to a source of type rocketmq or streams; remove it",
		withKeys("offset_dir: d", ""):                       "f:1: sources.main.offset_dir: applies only to RocketMQ with mode: broadcasting; remove it",
		withKeys("rack: a, rack: b", ""):                    "f:1: sources.main.rack: is already set on line 1; remove one",
		withKeys("", "subjects: [x]"):                       "f:3: mappings[0].subjects: applies only to a source of type nats or streams; remove it",
		withKeys("type: tubemq", "topic_pattern: a"):        "f:3: mappings[0].topic_pattern: applies only to a source of type kafka or streams; remove it",
		withKeys("type: streams", "delivery: exactly_once"): "f:3: mappings[0].delivery: exactly_once needs a source of type kafka, rocketmq or nats, which can store an intent with an offset; use at_least_once",

		withKeys("username: u, sasl: {mechanism: plain}", ""):       "f:1: sources.main.password: is required with a username; or set password_file",
		withKeys(login+"sasl: {mechanism: plain, scopes: [a]}", ""): "f:1: sources.main.sasl.scopes: applies only to mechanism: oauthbearer; remove it",
		withKeys(login+"sasl: {mechanism: oauthbearer}", ""):        "f:1: sources.main.sasl.token_url: must be a URL without credentials, like https://login.example.com/oauth2/token",

		strings.Replace(withKeys("type: streams", ""), "h:1", "h", 1): "f:1: sources.main.brokers[0]: must be a host and a port, like localhost:4222",
	} {
		if _, err := parse(text, withStreams()); fmt.Sprint(err) != want {
			t.Errorf("%s\n got %v\nwant %s", text, err, want)
		}
	}

	t.Setenv("SINK_SOURCES_MAIN_NODE_ID", "1")
	const want = "SINK_SOURCES_MAIN_NODE_ID (which sets sources.main.node_id): applies only to a source of type tubemq; remove it"
	if _, err := parse(minimal, builtIn()); fmt.Sprint(err) != want {
		t.Errorf("got %v", err)
	}
}

// One template may serve several types of source, with a variable that is empty for the others.
func TestEmptyOffsetDirSuitsAnySource(t *testing.T) {
	c := mustParse(t, withKeys("type: kafka, offset_dir: '${CHSINK_UNSET:-}'", ""), builtIn())
	if dir := c.Sources["main"].Connection().OffsetDir; dir != "" {
		t.Errorf("got %q", dir)
	}
}

func TestDriverWithoutDeclaredKeysIsSparedContradictions(t *testing.T) {
	for keys, want := range map[string]string{
		"mode: broadcasting":          "offset_dir: is required for broadcasting",
		"offset_dir: d":               "offset_dir: is required for broadcasting, and applies only to that mode",
		"source_count: 2":             "node_id: is required with source_count",
		"source_count: 2, node_id: 2": "node_id: must be below source_count",
	} {
		if _, err := parse(withKeys(keys, ""), []source.Driver{{Type: "wrapper"}}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v", keys, err)
		}
	}
}

func TestCapabilitiesWithoutAnAbleDriver(t *testing.T) {
	text := withKeys("", "topic_pattern: a, delivery: exactly_once")
	_, err := parse(text, []source.Driver{tubemq.Driver()})
	if got := fmt.Sprint(err); !strings.Contains(got, "cannot list its topics") || !strings.Contains(got, "cannot deliver exactly once") {
		t.Errorf("got %v", err)
	}
	if _, err := parse(text, []source.Driver{{Type: "opaque"}}); err != nil {
		t.Errorf("a driver without a prototype was refused: %v", err)
	}
}

type clashingOptions struct {
	Group string `mapstructure:"group"`
}

func (clashingOptions) Complete(*source.Config, source.Keys) {}

func TestUnusableOptionsAreRefused(t *testing.T) {
	for want, options := range map[string]source.Options{"must be a pointer to a struct": clashingOptions{}, "declares the key group": &clashingOptions{}} {
		_, err := parse(minimal, []source.Driver{{Type: "kafka", Options: func() source.Options { return options }}})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// keyCase sets keys of one broker, and says what its driver must get.
type keyCase struct {
	driver          string
	source, mapping map[string]string
	config          source.Config
	topic           source.Topic
	// options has the texts of fields that only the driver's own options have, by their names.
	options map[string]string
}

func keyCases() []keyCase {
	type keys = map[string]string
	return []keyCase{
		{
			driver: "kafka",
			source: keys{
				"instance_id": "i", "rack": "r", "sasl.mechanism": "oauthbearer", "sasl.token_url": "https://h/token",
				"sasl.token_ca_file": "ca.pem", "sasl.scopes": "a,b", "sasl.extensions": "k=v",
			},
			config: source.Config{InstanceID: "i", Rack: "r", SASL: source.SASL{
				Mechanism: "oauthbearer", TokenURL: "https://h/token", TokenCAFile: "/conf/ca.pem", Scopes: []string{"a", "b"}, Extensions: []string{"k=v"},
			}},
		},
		{
			driver: "kafka",
			source: keys{"sasl.mechanism": "gssapi", "sasl.keytab_file": "tab", "sasl.krb5_file": "krb5", "sasl.service_name": "s"},
			config: source.Config{SASL: source.SASL{Mechanism: "gssapi", KeytabFile: "/conf/tab", KerberosFile: "/conf/krb5", ServiceName: "s"}},
		},
		{
			driver: "kafka",
			source: keys{"sasl.mechanism": "gssapi"},
			config: source.Config{SASL: source.SASL{Mechanism: "gssapi", KerberosFile: "/etc/krb5.conf", ServiceName: "kafka"}},
		},
		{
			driver: "rocketmq",
			source: keys{"mode": "broadcasting", "offset_dir": "offsets"}, mapping: keys{"tags": "a,b"},
			config: source.Config{OffsetDir: "/conf/offsets"}, topic: source.Topic{Tags: []string{"a", "b"}},
		},
		{driver: "rocketmq", mapping: keys{"sql92": "a > 1"}, topic: source.Topic{SQL92: "a > 1"}},
		{driver: "rocketmq", source: keys{"intent_topic": "i"}, options: keys{"IntentTopic": "i"}},
		{
			driver: "nats",
			source: keys{"bucket": "b", "token": "t"}, mapping: keys{"subjects": "a.>,b"},
			options: keys{"Bucket": "b", "Token": "t"}, topic: source.Topic{Tags: []string{"a.>", "b"}},
		},
		{driver: "nats", source: keys{"token_file": "f"}, options: keys{"Bucket": "chsink", "TokenFile": "/conf/f"}},
		{driver: "nats", source: keys{"credentials_file": "f"}, options: keys{"CredentialsFile": "/conf/f"}},
		{driver: "nats", source: keys{"nkey_file": "f"}, options: keys{"NKeyFile": "/conf/f"}},
		{
			driver: "tubemq",
			source: keys{"source_count": "3", "node_id": "2"}, mapping: keys{"tags": "a"},
			config: source.Config{NodeCount: 3, NodeID: 2}, topic: source.Topic{Tags: []string{"a"}},
		},
	}
}

// flow writes keys like a.b as the entries of a YAML flow mapping.
func flow(keys map[string]string) (text string) {
	nested := map[string]string{}
	for key, value := range keys {
		if outer, inner, isNested := strings.Cut(key, "."); isNested {
			nested[outer] += fmt.Sprintf("%s: %q, ", inner, value)
		} else {
			text += fmt.Sprintf("%s: %q, ", key, value)
		}
	}
	for key, entries := range nested {
		text += fmt.Sprintf("%s: {%s}, ", key, entries)
	}
	return text
}

func (c keyCase) text(sourceKeys map[string]string) string {
	login := "username: u, password: p, "
	if c.options != nil {
		login = "" // the keys may be another way to log in
	}
	return withKeys(login+"type: "+c.driver+", "+flow(sourceKeys), flow(c.mapping))
}

// expect loads the text with the real drivers, and with a wrapper that declares no keys if that has these.
func (c keyCase) expect(t *testing.T, text string) {
	t.Helper()
	sets := [][]source.Driver{builtIn()}
	if c.options == nil {
		sets = append(sets, []source.Driver{{Type: c.driver}})
	}

	for _, drivers := range sets {
		loaded := mustParse(t, text, drivers)
		got, topic := loaded.Sources["main"].Connection(), loaded.Mappings[0].TopicOf("t")
		own := source.Config{SASL: got.SASL, InstanceID: got.InstanceID, Rack: got.Rack, OffsetDir: got.OffsetDir, NodeCount: got.NodeCount, NodeID: got.NodeID}
		if !reflect.DeepEqual(own, c.config) || !slices.Equal(topic.Tags, c.topic.Tags) || topic.SQL92 != c.topic.SQL92 {
			t.Errorf("%s\nwith %d drivers: got %+v and %+v", text, len(drivers), own, topic)
		}
		for name, want := range c.options {
			if value := reflect.ValueOf(got.Options).Elem().FieldByName(name).String(); value != want {
				t.Errorf("%s\n%s is %q, want %q", text, name, value, want)
			}
		}
	}
}

func TestEveryBrokersKeysThroughFileEnvironmentAndSchema(t *testing.T) {
	validate := validator(t, builtIn())
	covered := map[string]bool{}
	for _, c := range keyCases() {
		t.Run(c.driver, func(t *testing.T) {
			c.expect(t, c.text(c.source))
			if err := validate(c.text(c.source)); err != nil {
				t.Error(err)
			}

			for key, value := range c.source {
				t.Setenv("SINK_SOURCES_MAIN_"+strings.ToUpper(strings.ReplaceAll(key, ".", "_")), value)
				covered[c.driver+"."+key] = true
			}
			for key := range c.mapping {
				covered[c.driver+"."+key] = true
			}
			c.expect(t, c.text(nil))
		})
	}

	var visit func(reflect.Type, string)
	visit = func(typ reflect.Type, path string) {
		if typ.Kind() == reflect.Struct {
			for key, field := range fieldsOf(typ) {
				visit(field.Type, path+"."+key)
			}
		} else if !covered[path] {
			t.Errorf("no case sets %s", path)
		}
	}
	declared, err := newDrivers(builtIn())
	if err != nil {
		t.Fatal(err)
	}
	for _, keys := range declared.keys {
		for _, key := range keys {
			visit(key.field.Type, key.driver+"."+key.name)
		}
	}
}
