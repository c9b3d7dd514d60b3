package registry

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
)

// confluent asks a node through Confluent's API.
type confluent struct {
	*node
	// mayHaveContexts says that an id which the default context lacks may be in another.
	mayHaveContexts bool
}

// confluentSchema is the answer for an id, a GUID or a version. Only recent servers name the subject of an id.
type confluentSchema struct {
	Subject    string           `json:"subject"`
	Type       string           `json:"schemaType"`
	Text       string           `json:"schema"`
	References []subjectVersion `json:"references"`
}

type subjectVersion struct {
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Version int    `json:"version"`
}

func (v subjectVersion) importName() string { return v.Name }

func (c confluent) getSchema(ctx context.Context, url, what string) (confluentSchema, error) {
	schema, err := getJSON[confluentSchema](ctx, c.node, url, what)
	if err == nil && schema.Text == "" {
		err = &failedAnswer{status: http.StatusOK, text: "its answer has no schema; check schema_registry.url"}
	}
	return schema, err
}

// fetchByID finds the context first, unless the URL names it.
func (c confluent) fetchByID(ctx context.Context, id schemaID) (*Source, error) {
	if c.context != "" {
		return c.fetchByTopic(ctx, id)
	}

	contexts, err := c.listContexts(ctx)
	if err != nil && statusOf(err) == 0 { // a gateway may refuse this path alone, with any status
		return nil, err
	}
	c.mayHaveContexts = len(contexts) != 1
	if len(contexts) <= 1 || len(contexts) > maxContexts {
		return c.fetchServersChoice(ctx, id)
	}
	return c.fetchAmong(ctx, id, contexts)
}

// fetchByTopic asks under the topic's subject, as Confluent's deserializer does. The server then
// looks for that subject in every context. Producers may name their subjects otherwise, so if
// that fails, the id alone is asked for.
func (c confluent) fetchByTopic(ctx context.Context, id schemaID) (*Source, error) {
	if c.context == defaultContext {
		return c.fetchUnder(ctx, id, "")
	}

	schema, err := c.getUnder(ctx, id, id.subject())
	if first := err; isAbsence(first) || isDeclined(first) {
		schema, err = c.getUnder(ctx, id, "")
		if isDenial(first) && isAbsence(err) && c.mayHaveContexts {
			return nil, first
		}
	}
	if err != nil {
		return nil, err
	}
	return c.withReferences(ctx, schema)
}

func (c confluent) fetchUnder(ctx context.Context, id schemaID, subject string) (*Source, error) {
	schema, err := c.getUnder(ctx, id, subject)
	if err != nil {
		return nil, err
	}
	schema.Subject = cmp.Or(subject, schema.Subject)
	return c.withReferences(ctx, schema)
}

// getUnder takes an empty subject for none.
func (c confluent) getUnder(ctx context.Context, id schemaID, subject string) (confluentSchema, error) {
	address, what := fmt.Sprintf("%s/schemas/ids/%d", c.confluent, id.number), id.String()
	if subject != "" {
		address += "?subject=" + url.QueryEscape(subject)
	}
	if c.context != "" && c.context != defaultContext {
		what += " in the context " + c.context
	}
	if id.number == 0 && c.apicurio == "" {
		what += ", which is how Apicurio's ids of eight bytes start; for those, schema_registry.url must end in /apis/registry/v2"
	}
	return c.getSchema(ctx, address, what)
}

func (c confluent) fetchByGUID(ctx context.Context, id schemaID) (*Source, error) {
	address := c.confluent + "/schemas/guids/" + id.guidText()
	schema, err := c.getSchema(ctx, address, id.String())
	if err != nil {
		return nil, c.unlessClosed(ctx, err, fmt.Sprintf("the message has %v, but the schema registry does not look schemas up by GUID", id), c.hasServedGUID.Load())
	}
	c.hasServedGUID.Store(true)

	// A GUID is the same in all contexts, but what its references name is not.
	if len(schema.References) > 0 && c.context == "" {
		places, err := getJSON[[]place](ctx, c.node, address+"/ids", id.String())
		if err != nil && !isDeclined(err) {
			return nil, err
		}
		if len(places) > 1 {
			return c.fetchFromLikeliest(ctx, id, places)
		}
		if len(places) == 1 {
			schema.Subject = qualifierOf(places[0].Context)
		}
	}
	return c.withReferences(ctx, schema)
}

func (c confluent) withReferences(ctx context.Context, schema confluentSchema) (*Source, error) {
	s := &Source{Type: cmp.Or(schema.Type, "AVRO"), Text: schema.Text}
	err := resolve(s, schema.qualifiedReferences(), func(v subjectVersion) (string, []subjectVersion, error) {
		// Messages outlive the soft deletion of their schemas.
		address := fmt.Sprintf("%s/subjects/%s/versions/%d?deleted=true", c.confluent, url.PathEscape(v.Subject), v.Version)
		found, err := c.getSchema(ctx, address, fmt.Sprintf("version %d of %s, which the message's schema refers to", v.Version, v.Subject))
		found.Subject = cmp.Or(found.Subject, v.Subject)
		return found.Text, found.qualifiedReferences(), err
	})
	return s, err
}

// qualifiedReferences puts those that name no context into the schema's own.
func (s confluentSchema) qualifiedReferences() []subjectVersion {
	own, _ := splitSubject(s.Subject)

	var all []subjectVersion
	for _, v := range s.References {
		if named, bare := splitSubject(v.Subject); named == defaultContext {
			v.Subject = qualifierOf(own) + bare
		}
		all = append(all, v)
	}
	return all
}
