// Package registry finds the schemas of messages, in a registry with Confluent's API or Apicurio's.
package registry

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"

	"chsink/internal/link"
)

// Client asks the nodes of one registry for schemas. It is safe for concurrent use.
type Client struct {
	nodes   []*node
	framing framing
}

// New makes a client, which does not connect yet. It returns nil if no registry is configured.
func New(o Options) *Client {
	if len(o.URLs) == 0 {
		return nil
	}

	c := &Client{framing: parseAddress(o.URLs[0]).framing(o.UseID)}
	login, client := newLogin(o), &http.Client{Timeout: requestTimeout, Transport: link.Transport(o.TLS.Settings())}
	for _, url := range o.URLs {
		c.nodes = append(c.nodes, &node{address: parseAddress(url), http: client, login: login, needsApicurio: c.framing.short != plainID})
	}
	return c
}

// Source is a schema's text, with all that it refers to.
type Source struct {
	// Type is AVRO, PROTOBUF or JSON, or empty if the registry does not say.
	Type string
	Text string
	// References come after those that they refer to themselves.
	References []Reference

	// doubt says why this may not be the schema that the producer had.
	doubt string
	// topicDoubt is a doubt that the topic's other ids may share. It is waited and warned for only once.
	topicDoubt string
	// rank is that of the subject by which the context was chosen, if one had to be.
	rank rank
	// isGuess says that a node that has caught up may find a better one, and isProvisional that this is worth a wait.
	isGuess, isProvisional bool
}

// Reference is a schema under the name by which another imports it.
type Reference struct {
	Name, Text string
}

// digest is the same for the same texts.
type digest [sha256.Size]byte

func (s *Source) digest() digest {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %q %q", s.Type, s.Text, s.References)
	return digest(hash.Sum(nil))
}

// fetch asks one node after another, until one has the schema. If some say that they lack it
// and the others fail, it is absent: a node that stays down must not make a bad id an outage.
func (c *Client) fetch(ctx context.Context, id schemaID) (*Source, error) {
	var provisional *Source
	var denied, absent, failed error
	for _, n := range c.silentLast() {
		hasAnswer := provisional != nil || absent != nil
		if hasAnswer && n.isSilent() {
			break
		}

		found, err := n.fetch(ctx, id)
		switch {
		case err == nil && !found.isProvisional, isUnusable(err):
			return found, err
		case err == nil:
			provisional = found
		case isAbsence(err):
			absent = err
		case isDenial(err), isAmbiguity(err):
			denied = err
		default:
			failed = cmp.Or(failed, err)
		}
	}

	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case denied == nil && provisional != nil:
		return provisional, nil
	case denied == nil && absent != nil && failed != nil:
		return nil, absence{fmt.Errorf("%w, though one of its nodes has failed: %s", absent, failed.Error())}
	case denied == nil && absent != nil:
		return nil, absent
	}
	return nil, fmt.Errorf("schema registry: %w", cmp.Or(denied, failed))
}

func (c *Client) silentLast() []*node {
	var answering, silent []*node
	for _, n := range c.nodes {
		if n.isSilent() {
			silent = append(silent, n)
		} else {
			answering = append(answering, n)
		}
	}
	return slices.Concat(answering, silent)
}

func (n *node) fetch(ctx context.Context, id schemaID) (*Source, error) {
	found, err := n.fetchByKind(ctx, id)
	if err == nil && id.isAssumed {
		found.doubt = apicurio{n}.doubtAbout(ctx, id, found.Text)
	}
	return found, err
}

func (n *node) fetchByKind(ctx context.Context, id schemaID) (*Source, error) {
	switch {
	case id.kind == globalID || id.kind == contentID:
		return apicurio{n}.fetch(ctx, id)
	case n.confluent == "":
		return nil, unusable{fmt.Errorf("the message has %v, in a form of Confluent's, but schema_registry.url is that of Apicurio's own API", id)}
	case id.kind == guid:
		return confluent{node: n}.fetchByGUID(ctx, id)
	}
	return confluent{node: n}.fetchByID(ctx, id)
}

// unlessClosed takes the failure of a path that servers and gateways may lack, and that stray bytes can
// lead to. If the node answers otherwise, that path is closed, and the message is a dead letter for the reason.
func (n *node) unlessClosed(ctx context.Context, failure error, reason string, hasWorked bool) error {
	status := statusOf(failure)
	mayPass := status == http.StatusUnauthorized || status == http.StatusInternalServerError
	if mayPass && (hasWorked || isStoreFault(failure)) || !mayPass && !isDeclined(failure) {
		return failure
	}
	if err := n.check(ctx); err != nil {
		return err
	}

	closed := fmt.Errorf("%s for this login (status %d)", reason, status)
	if mayPass {
		return absence{closed} // so that it is asked for again
	}
	return unusable{closed}
}

// CheckNodes verifies that a node of the registry answers, and takes the credentials. If one does,
// it returns the failures of the others.
func (c *Client) CheckNodes(ctx context.Context) (failures []error, err error) {
	for _, n := range c.nodes {
		if err := n.check(ctx); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) == len(c.nodes) {
		return nil, fmt.Errorf("schema registry: %w", failures[0])
	}
	return failures, nil
}

// check asks for the first schema. A login may be allowed to read only others, and then passes
// if it gets the list of those.
func (n *node) check(ctx context.Context) error {
	var err error
	list := n.confluent + "/subjects"
	if n.confluent != "" {
		_, err = confluent{node: n}.getSchema(ctx, n.confluent+"/schemas/ids/1", "the schema id 1")
	} else {
		list = n.apicurio + "/search/artifacts?limit=1"
		_, err = apicurio{n}.getText(ctx, schemaID{kind: globalID, number: 1})
	}

	if isDenial(err) {
		_, err = n.get(ctx, list, "the subjects of its topics")
	}
	if isAbsence(err) || isUnusable(err) {
		return nil
	}
	return err
}
