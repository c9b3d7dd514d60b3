package registry

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"chsink/source"
)

// inMemory takes requests straight to a handler, so that tests can run on synctest's clock.
type inMemory struct{ http.Handler }

func (m inMemory) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	m.ServeHTTP(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}

// mapping looks schemas up as one does. It compiles a schema into its text and references, unless it is "broken".
type mapping struct {
	*testing.T
	cache *Cache[string]
	log   bytes.Buffer
}

// newMapping has one handler answer for all URLs. Without any in the options, it uses http://one.
func newMapping(t *testing.T, options Options, handler http.HandlerFunc) *mapping {
	if options.URLs == nil {
		options.URLs = []string{"http://one"}
	}
	client := New(options)
	client.nodes[0].http.Transport = inMemory{handler}
	client.nodes[0].login.tokenClient.Transport = inMemory{handler}

	m := &mapping{T: t}
	m.cache = NewCache(client, "AVRO", func(s *Source) (string, error) {
		if s.Text == "broken" {
			return "", errors.New("no syntax")
		}
		return fmt.Sprint(s.Text, s.References), nil
	}, slog.New(slog.NewTextHandler(&m.log, nil)))
	return m
}

func message(topic string, value []byte) *source.Message {
	return &source.Message{Partition: &source.Partition{Topic: topic}, Value: value}
}

func framed(topic string, id uint32) *source.Message {
	return message(topic, append(binary.BigEndian.AppendUint32([]byte{0}, id), "body"...))
}

// readAt gives the schema, or else "refused: " or "outage: " and the reason.
func (m *mapping) readAt(at time.Time, message *source.Message) string {
	finder := m.cache.Finder()
	schema, _, err := finder.Unframe(message, Value)
	if pending, ok := errors.AsType[*NotLoaded](err); ok {
		if err := pending.Load(m.Context(), at); err != nil {
			return "outage: " + err.Error()
		}
		schema, _, err = finder.Unframe(message, Value)
	}
	if err != nil {
		return "refused: " + err.Error()
	}
	return schema
}

// expect looks for the parts in what a message gives, which is read just now.
func (m *mapping) expect(message *source.Message, parts ...string) string {
	m.Helper()
	got := m.readAt(time.Now(), message)
	if !strings.HasPrefix(got, parts[0]) || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(got, part) }) {
		m.Errorf("%s %q:\n got %s\nwant %q", message.Partition.Topic, message.Value, got, parts)
	}
	return got
}

// expectWarning takes an empty text for none, and clears the log.
func (m *mapping) expectWarning(text string) {
	m.Helper()
	if got := m.log.String(); !strings.Contains(got, text) || text == "" && got != "" {
		m.Errorf("the log has %q; want %q", got, text)
	}
	m.log.Reset()
}

// version is the one version of a subject. Its GUID is 16 times the first byte of its text.
type version struct {
	subject  string // with its context
	id       int
	text     string
	refersTo []string
}

// confluentDouble finds schemas by the rules of Confluent's server.
type confluentDouble struct {
	versions []version
	// isRecent has it name the subject of an id, as servers do from 8.0 on.
	isRecent bool
}

func notFound(w http.ResponseWriter) {
	http.Error(w, `{"error_code":40403,"message":"Schema not found"}`, http.StatusNotFound)
}

func contextOf(subject string) string {
	name, _ := splitSubject(subject)
	return name
}

// find tries a bare subject in each context. With an id, it then takes any subject of the default one.
func (d *confluentDouble) find(subject string, id int) (version, bool) {
	named, bare := splitSubject(subject)
	rules := []func(version) bool{func(v version) bool { return v.subject == subject || bare == "" && contextOf(v.subject) == named }}
	if named == defaultContext && bare != "" {
		rules = append(rules,
			func(v version) bool { return v.subject == qualifierOf(contextOf(v.subject))+bare },
			func(v version) bool { return id != 0 && contextOf(v.subject) == defaultContext })
	}

	for _, rule := range rules {
		if at := slices.IndexFunc(d.versions, func(v version) bool { return (id == 0 || v.id == id) && rule(v) }); at >= 0 {
			return d.versions[at], true
		}
	}
	return version{}, false
}

func (d *confluentDouble) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path, prefix := strings.Split(r.URL.Path, "/")[1:], ""
	if len(path) > 2 && path[0] == "contexts" {
		path, prefix = path[2:], qualifierOf(path[1])
	}
	qualified := func(subject string) string {
		if strings.HasPrefix(subject, ":.") {
			return subject
		}
		return prefix + subject
	}

	var answer any
	switch {
	case path[0] == "contexts":
		names := []string{defaultContext}
		for _, v := range d.versions {
			names = append(names, contextOf(v.subject))
		}
		slices.Sort(names)
		answer = slices.Compact(names)
	case path[0] == "subjects":
		if v, exists := d.find(qualified(path[1]), 0); exists {
			answer = v.answer(true)
		}
	case path[1] == "guids":
		answer = d.byGUID(path[2], len(path) > 3)
	default:
		id, _ := strconv.Atoi(path[2])
		if v, exists := d.find(qualified(r.URL.Query().Get("subject")), id); exists && len(path) > 3 {
			answer = d.subjectsOf(v)
		} else if exists {
			answer = v.answer(d.isRecent)
		}
	}

	if answer == nil {
		notFound(w)
		return
	}
	_ = json.NewEncoder(w).Encode(answer) // the client would notice
}

func (v version) answer(withSubject bool) confluentSchema {
	schema := confluentSchema{Text: v.text}
	if withSubject {
		schema.Subject = v.subject
	}
	for _, subject := range v.refersTo {
		_, name := splitSubject(subject)
		schema.References = append(schema.References, subjectVersion{name, subject, 1})
	}
	return schema
}

func (d *confluentDouble) subjectsOf(of version) (all []subjectVersion) {
	for _, v := range d.versions {
		if v.id == of.id && contextOf(v.subject) == contextOf(of.subject) {
			all = append(all, subjectVersion{Subject: v.subject, Version: 1})
		}
	}
	return all
}

func (d *confluentDouble) byGUID(guid string, listsIDs bool) any {
	var places []place
	for _, v := range d.versions {
		if !strings.HasPrefix(guid, fmt.Sprintf("%x", v.text[0])) {
			continue
		}
		if !listsIDs {
			return v.answer(false)
		}
		places = append(places, place{contextOf(v.subject), int64(v.id)})
	}
	if places == nil {
		return nil
	}
	return places
}

func holding(versions ...version) http.HandlerFunc {
	return (&confluentDouble{versions: versions}).ServeHTTP
}
