package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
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
	rank    rank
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
		name = strings.Trim(name, ":")
		if name != defaultContext && name != "" {
			contexts = append(contexts, name)
		}
	}
	return contexts, nil
}

// DoubtAboutContexts says why the context of an id may have to be guessed, or why the one that the
// URL names may be wrong. It is empty if there is no doubt, and if no node answers, which CheckNodes reports.
func (c *Client) DoubtAboutContexts(ctx context.Context) string {
	const consequence = ", so that of a schema may have to be guessed; to be sure, " + nameTheContext

	var doubt string
	for _, n := range c.silentLast() {
		if n.confluent == "" || n.context == defaultContext {
			return ""
		}
		if n.context != "" {
			return n.doubtAboutNamedContext(ctx)
		}

		contexts, err := confluent{node: n}.listContexts(ctx)
		switch status := statusOf(err); {
		case len(contexts) > 1:
			return fmt.Sprintf("it has %d contexts and the url names none%s", len(contexts), consequence)
		case err == nil:
			return ""
		case status != 0:
			doubt = fmt.Sprintf("its contexts cannot be listed (status %d) and the url names none%s", status, consequence)
		}
	}
	return doubt
}

// doubtAboutNamedContext is empty also if the contexts cannot be listed, as a login may be kept to its own.
func (n *node) doubtAboutNamedContext(ctx context.Context) string {
	root := contextPath.FindStringSubmatch(n.confluent)[1]
	listed, err := getJSON[[]string](ctx, n, root+"/contexts", "its contexts")
	isNamed := func(name string) bool { return strings.Trim(name, ":.") == strings.Trim(n.context, ".") }
	if err != nil || slices.ContainsFunc(listed, isNamed) {
		return ""
	}
	return fmt.Sprintf("it lists no context %s, but %.200s; until it has that, every message is a dead letter, so check schema_registry.url",
		n.context, strings.Join(listed, ", "))
}

// fetchServersChoice leaves the context to the server, as only one is listed or they cannot all be searched.
// It sees which subject that goes by, since a context that a link is about to make is not listed either.
func (c confluent) fetchServersChoice(ctx context.Context, id schemaID) (*Source, error) {
	subjects, err := c.listSubjects(ctx, id, id.subject())
	if err != nil && !isAbsence(err) && statusOf(err) == 0 {
		return nil, err
	}
	chosen, isSeen := bestSubject(subjects, id, defaultContext)
	if !isSeen && len(subjects) > 0 {
		contextName, _ := splitSubject(subjects[0].Subject)
		chosen, isSeen = bestSubject(subjects, id, contextName)
	}

	var found *Source
	if isSeen && chosen.Context != defaultContext {
		found, err = c.fetchUnder(ctx, id, chosen.subject)
	} else {
		found, err = c.fetchByTopic(ctx, id)
	}
	if err != nil {
		return nil, err
	}

	found.rank = chosen.rank
	found.isGuess = chosen.rank != own || c.mayHaveContexts
	switch {
	case isSeen && chosen.rank < related:
		found.isProvisional = true
		found.topicDoubt = fmt.Sprintf("the id is that of %s, and of no subject of the topic; to be sure, %s", chosen.subject, nameTheContext)
	case !isSeen && c.mayHaveContexts:
		found.isProvisional = true
		found.topicDoubt = "neither the registry's contexts nor the id's subjects can be seen; to be sure, " + nameTheContext
	}
	found.doubt = found.topicDoubt
	return found, nil
}

// fetchAmong takes an id's schema from the context that has the strongest claim.
func (c confluent) fetchAmong(ctx context.Context, id schemaID, contexts []string) (*Source, error) {
	var places []place
	for _, name := range contexts {
		places = append(places, place{name, id.number})
	}
	all, err := c.candidatesAt(ctx, id, places)
	if err != nil {
		return nil, err
	}

	// The default context wins among equals, so its guess needs no comparison.
	best := candidate{place: places[0], rank: anyOfDefault}
	if len(all) > 0 && all[0].rank != foreign {
		best = all[0]
	}
	var found *Source
	if best.Context == defaultContext && best.rank != own {
		found, err = c.fetchByTopic(ctx, id)
	} else {
		found, err = c.fetchAgreed(ctx, id, strongest(all))
	}
	if err != nil {
		return nil, err
	}

	found.rank = best.rank
	rival := slices.IndexFunc(all, func(other candidate) bool { return other.Context == defaultContext && other.rank == related })
	switch {
	case best.rank != own:
		found.isGuess, found.isProvisional = true, true
		found.doubt = "the registry has several contexts, and no subject of the topic is seen to have this id; to be sure, " + nameTheContext
	case rival >= 0:
		found.doubt = fmt.Sprintf("%s is taken, but %s has this id too; to be sure, %s", best.subject, all[rival].subject, nameTheContext)
	}
	return found, nil
}

// fetchFromLikeliest takes a GUID's schema from one of the places that have it. They differ only
// in their references, and so are all compared unless the topic has its own subject in one.
func (c confluent) fetchFromLikeliest(ctx context.Context, id schemaID, places []place) (*Source, error) {
	all, err := c.candidatesAt(ctx, id, places[:min(len(places), maxContexts)])
	switch {
	case err != nil:
		return nil, err
	case len(all) == 0:
		all = []candidate{{place: places[0], subject: qualifierOf(places[0].Context)}}
	case all[0].rank == own:
		all = strongest(all)
	}
	return c.fetchAgreed(ctx, id, all)
}

// candidatesAt returns the places that have a schema, by falling rank, and otherwise in their order.
func (c confluent) candidatesAt(ctx context.Context, id schemaID, places []place) ([]candidate, error) {
	var all []candidate
	for _, p := range places {
		found, exists, err := c.candidateAt(ctx, id.at(p), p.Context)
		if err != nil {
			return nil, err
		}
		if exists {
			all = append(all, found)
		}
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return cmp.Compare(b.rank, a.rank) })
	return all, nil
}

// strongest keeps the candidates that have the rank of the first.
func strongest(all []candidate) []candidate {
	if end := slices.IndexFunc(all, func(other candidate) bool { return other.rank != all[0].rank }); end >= 0 {
		return all[:end]
	}
	return all
}

// at is the same schema's id in a place.
func (id schemaID) at(p place) schemaID {
	return schemaID{kind: plainID, number: p.Number, topic: id.topic, part: id.part}
}

// candidateAt leaves out another context that the login may not look into, but not the default one.
func (c confluent) candidateAt(ctx context.Context, id schemaID, contextName string) (found candidate, exists bool, err error) {
	subjects, err := c.listSubjects(ctx, id, qualifierOf(contextName))
	isHidden := isDeclined(err) || statusOf(err) == http.StatusUnauthorized
	if err != nil && !isAbsence(err) && !isHidden {
		return found, false, err
	}
	found, exists = bestSubject(subjects, id, contextName)
	if !isHidden || contextName != defaultContext {
		return found, exists, nil
	}

	_, err = c.getUnder(ctx, id, "")
	if err != nil && !isAbsence(err) && !isDeclined(err) {
		return found, false, err
	}
	return found, !isAbsence(err), nil
}

// listSubjects gets the subjects of an id, in the context that the server finds for a subject or a qualifier.
func (c confluent) listSubjects(ctx context.Context, id schemaID, subject string) ([]subjectVersion, error) {
	address := fmt.Sprintf("%s/schemas/ids/%d/versions?deleted=true", c.confluent, id.number)
	if subject != "" {
		address += "&subject=" + url.QueryEscape(subject)
	}
	subjects, err := getJSON[[]subjectVersion](ctx, c.node, address, id.String())
	if err != nil {
		return nil, err
	}
	return subjects, nil
}

// bestSubject looks at one context, as a server may list the subjects of others that have the same text.
func bestSubject(subjects []subjectVersion, id schemaID, contextName string) (best candidate, exists bool) {
	best = candidate{place: place{contextName, id.number}, rank: anyOfDefault}
	for _, v := range subjects {
		named, _ := splitSubject(v.Subject)
		if r := rankOf(v.Subject, id); named == contextName && (!exists || r > best.rank) {
			best.subject, best.rank, exists = v.Subject, r, true
		}
	}
	return best, exists
}

// fetchAgreed gets the schema of candidates that have the same. If they differ, the first wins
// only if it is of the default context, as it does for Confluent's deserializer.
func (c confluent) fetchAgreed(ctx context.Context, id schemaID, rivals []candidate) (*Source, error) {
	winner := rivals[0]
	first, err := c.fetchUnder(ctx, id.at(winner.place), winner.subject)
	if err != nil {
		return nil, err
	}

	for _, rival := range rivals[1:] {
		found, err := c.fetchUnder(ctx, id.at(rival.place), rival.subject)
		if err != nil {
			return nil, err
		}
		if found.digest() == first.digest() {
			continue
		}

		conflict := fmt.Sprintf("%v of the topic %s is one schema in the context %q and another in %q", id, id.topic, winner.Context, rival.Context)
		if winner.Context != defaultContext {
			return nil, ambiguity{fmt.Errorf("%s; %s", conflict, nameTheContext)}
		}
		first.doubt = conflict + "; the first is taken; to be sure, " + nameTheContext
	}
	return first, nil
}
