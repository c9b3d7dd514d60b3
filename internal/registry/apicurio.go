package registry

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
)

// apicurio asks a node through Apicurio's own API, of version 2 or 3.
type apicurio struct{ *node }

type artifactVersion struct {
	Name     string `json:"name"`
	Group    string `json:"groupId"`
	Artifact string `json:"artifactId"`
	Version  string `json:"version"`
}

func (v artifactVersion) importName() string { return v.Name }

func (a apicurio) urlOf(id schemaID) string {
	if id.kind == globalID {
		return fmt.Sprintf("%s/ids/globalIds/%d", a.apicurio, id.number)
	}
	return fmt.Sprintf("%s/ids/contentIds/%d", a.apicurio, id.number)
}

func (a apicurio) getText(ctx context.Context, id schemaID) (string, error) {
	text, err := a.get(ctx, a.urlOf(id), id.String())
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("<")) { // a page to log in on, and no schema that can be read
		return "", &failedAnswer{status: http.StatusOK, text: "its answer has no schema; check schema_registry.url"}
	}
	return string(text), err
}

func (a apicurio) fetch(ctx context.Context, id schemaID) (*Source, error) {
	text, err := a.getText(ctx, id)
	if err != nil && !a.needsApicurio {
		err = a.unlessClosed(ctx, err, fmt.Sprintf("the message has %v, but the schema registry does not answer at /apis/registry/v2", id), a.hasServedApicurio.Load())
	}
	if err != nil {
		return nil, err
	}
	a.hasServedApicurio.Store(true)

	references, err := a.getReferences(ctx, a.urlOf(id), id.String())
	if err != nil {
		return nil, err
	}

	s := &Source{Text: text}
	return s, resolve(s, references, func(v artifactVersion) (string, []artifactVersion, error) { return a.getVersion(ctx, v) })
}

// doubtAbout is empty unless the number is another schema as the other kind of id.
func (a apicurio) doubtAbout(ctx context.Context, id schemaID, text string) string {
	other := schemaID{kind: globalID, number: id.number}
	if id.kind == globalID {
		other.kind = contentID
	}

	otherText, err := a.getText(ctx, other)
	if isAbsence(err) || err == nil && otherText == text {
		return ""
	}
	return fmt.Sprintf("it could also be %v; to be sure, set schema_registry.use_id to %s or %s", other, UseGlobalID, UseContentID)
}

// getReferences finds none on a server that is older than references are.
func (a apicurio) getReferences(ctx context.Context, owner, what string) ([]artifactVersion, error) {
	references, err := getJSON[[]artifactVersion](ctx, a.node, owner+"/references", what)
	if statusOf(err) == http.StatusNotFound {
		return nil, nil
	}
	return references, err
}

func (a apicurio) getVersion(ctx context.Context, v artifactVersion) (string, []artifactVersion, error) {
	address := fmt.Sprintf("%s/groups/%s/artifacts/%s/versions/%s",
		a.apicurio, url.PathEscape(cmp.Or(v.Group, "default")), url.PathEscape(v.Artifact), url.PathEscape(v.Version))
	what := fmt.Sprintf("version %s of %s, which the message's schema refers to", v.Version, v.Artifact)

	content := address + "/content"
	if a.isApicurio2() {
		content = address
	}
	text, err := a.get(ctx, content, what)
	if err != nil {
		return "", nil, err
	}
	references, err := a.getReferences(ctx, address, what)
	return string(text), references, err
}
