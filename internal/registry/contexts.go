package registry

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// An id means something only within a context, and a message does not say which. Confluent's server
// takes the first context that has the id under the subject that it is given, or else the default
// one, whatever the id is there. So this file looks at them all.

const (
	defaultContext = "."
	maxContexts    = 200

	nameTheContext = "end schema_registry.url in /contexts/.NAME, or in /contexts/. for the default context"
)

// splitSubject takes a subject like :.west:orders-value apart.
func splitSubject(subject string) (contextName, bare string) {
	if !strings.HasPrefix(subject, ":.") {
		return defaultContext, subject
	}
	contextName, bare, _ = strings.Cut(subject[1:], ":")
	return contextName, bare
}

// qualifierOf is what the subjects of a context start with.
func qualifierOf(contextName string) string {
	if contextName == defaultContext {
		return ""
	}
	return ":" + contextName + ":"
}

// kinship is how well a subject's name suits a topic.
type kinship int

const (
	// foreign is named after another topic.
	foreign kinship = iota
	// neutral is named after a record, or after the topic that this one may be a mirror of.
	neutral
	// own is named after the topic, or after the topic and a record.
	own
)

func kinshipOf(subject string, id schemaID) kinship {
	_, subject = splitSubject(subject)
	topic, isOfValues := strings.CutSuffix(subject, "-value")
	if !isOfValues {
		topic = strings.TrimSuffix(subject, "-key")
	}

	isOfRecord := topic == subject
	switch {
	case subject == id.subject(), isOfRecord && strings.HasPrefix(subject, id.topic+"-"):
		return own
	case isOfRecord, strings.Contains(id.topic, topic):
		return neutral
	}
	return foreign
}

// place is an id in a context.
type place struct {
	Context string `json:"context"`
	Number  int64  `json:"id"`
}

// candidate is a place that has a schema, and the subject there that suits the topic best.
// The subject is empty if the server does not tell.
type candidate struct {
	place
	subject string
	kinship kinship
}

// ambiguity is an id that several contexts have equal claims to.
type ambiguity struct{ error }

func isAmbiguity(err error) bool {
	_, ok := errors.AsType[ambiguity](err)
	return ok
}

// listContexts starts with the default one, which is all that a registry without contexts has.
func (c confluent) listContexts(ctx context.Context) ([]string, error) {
	listed, err := getJSON[[]string](ctx, c.node, c.confluent+"/contexts", "its contexts")
	if hasNone := isAbsence(err) || isDeclined(err) && !isDenial(err); err != nil && !hasNone {
		return nil, err
	}

	contexts := []string{defaultContext}
	for _, name := range listed {
		if name = strings.Trim(name, ":"); name != defaultContext && name != "" {
			contexts = append(contexts, name)
		}
	}
	return contexts, nil
}

// fetchAmong takes an id's schema from the context that suits the topic best.
func (c confluent) fetchAmong(ctx context.Context, id schemaID, contexts []string) (*Source, error) {
	var places []place
	for _, name := range contexts {
		places = append(places, place{name, id.number})
	}
	if len(places) > maxContexts {
		places = nil
	}
	best, err := c.bestCandidates(ctx, id, places)
	if err != nil {
		return nil, err
	}

	// Another topic's schema is never taken from another context. In the default one it is the server's answer.
	var found *Source
	if len(best) == 0 || best[0].kinship == foreign {
		found, err = c.fetchByTopic(ctx, id)
	} else {
		found, err = c.fetchAgreed(ctx, id, best)
	}
	if err == nil && (len(best) == 0 || best[0].kinship != own) {
		found.isProvisional = true
		found.doubt = "the registry has several contexts, and no subject of the topic is seen to have this id; to be sure, " + nameTheContext
	}
	return found, err
}

// fetchFromLikeliest takes a GUID's schema from one of the places that have it.
func (c confluent) fetchFromLikeliest(ctx context.Context, id schemaID, places []place) (*Source, error) {
	best, err := c.bestCandidates(ctx, id, places[:min(len(places), maxContexts)])
	if err != nil {
		return nil, err
	}
	if len(best) == 0 {
		best = []candidate{{place: places[0], subject: qualifierOf(places[0].Context)}}
	}
	return c.fetchAgreed(ctx, id, best)
}

// bestCandidates returns those of the closest kinship, in the order of their places.
func (c confluent) bestCandidates(ctx context.Context, id schemaID, places []place) ([]candidate, error) {
	var best []candidate
	for _, p := range places {
		found, exists, err := c.candidateAt(ctx, id, p)
		switch {
		case err != nil:
			return nil, err
		case !exists:
		case len(best) == 0 || found.kinship > best[0].kinship:
			best = []candidate{found}
		case found.kinship == best[0].kinship:
			best = append(best, found)
		}
	}
	return best, nil
}

// candidateAt leaves out another context that the login may not look into, but not the default one.
func (c confluent) candidateAt(ctx context.Context, id schemaID, p place) (found candidate, exists bool, err error) {
	address := fmt.Sprintf("%s/schemas/ids/%d/versions?deleted=true", c.confluent, p.Number)
	if p.Context != defaultContext {
		address += "&subject=" + url.QueryEscape(qualifierOf(p.Context))
	}
	versions, err := getJSON[[]subjectVersion](ctx, c.node, address, id.String())
	switch {
	case isDeclined(err):
		return candidate{place: p, kinship: neutral}, p.Context == defaultContext, nil
	case isAbsence(err):
		return found, false, nil
	case err != nil:
		return found, false, err
	}

	// A server may list the subjects of other contexts that have the same text.
	versions = slices.DeleteFunc(versions, func(v subjectVersion) bool {
		named, _ := splitSubject(v.Subject)
		return named != p.Context
	})
	for i, v := range versions {
		if k := kinshipOf(v.Subject, id); i == 0 || k > found.kinship {
			found = candidate{p, v.Subject, k}
		}
	}
	return found, len(versions) > 0, nil
}

// fetchAgreed gets the schema of candidates that have the same. If they differ, the default context
// wins with a subject of the topic's own, as it does for Confluent's deserializer.
func (c confluent) fetchAgreed(ctx context.Context, id schemaID, rivals []candidate) (*Source, error) {
	var first *Source
	var winner candidate
	var absent error
	for _, rival := range rivals {
		found, err := c.fetchCandidate(ctx, id, rival)
		switch {
		case isAbsence(err) && rival.subject == "":
			absent = err
		case err != nil:
			return nil, err
		case first == nil:
			first, winner = found, rival
		case found.digest() != first.digest():
			conflict := fmt.Sprintf("%v of the topic %s is one schema in the context %q and another in %q", id, id.topic, winner.Context, rival.Context)
			if winner.Context != defaultContext || winner.kinship != own {
				return nil, ambiguity{fmt.Errorf("%s; %s", conflict, nameTheContext)}
			}
			first.doubt = conflict + "; the first is taken; to be sure, " + nameTheContext
		}
	}
	if first == nil {
		return nil, absent
	}
	return first, nil
}

func (c confluent) fetchCandidate(ctx context.Context, id schemaID, from candidate) (*Source, error) {
	id.kind, id.number = plainID, from.Number
	if from.subject == "" {
		return c.fetchByTopic(ctx, id)
	}
	return c.fetchUnder(ctx, id, from.subject)
}
