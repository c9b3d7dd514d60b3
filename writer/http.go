package writer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"

	"chsink/internal/cluster"
	"chsink/internal/native"
	"chsink/internal/table"
)

const (
	// pastDeadline is what the server throws when an insert over HTTP arrives too late.
	pastDeadline = "chsink: the insert is past its deadline"
	// echoStart begins the error in which the server repeats a text.
	echoStart = "chsink is checking that its settings arrive: "
	// maxFieldBytes is below the server's default limit for one field of a form.
	maxFieldBytes = 100_000
)

var (
	echoed = regexp.MustCompile(`^` + echoStart + `\[(.*?)\]`)
	// onlyInURL matches what a mapping may name as a setting, though it is a parameter of HTTP.
	onlyInURL = regexp.MustCompile(`^(role|quota_key|buffer_size|wait_end_of_query|stacktrace)$`)
)

// httpTransport sends each request as one POST, whose body has the statement and its settings.
// Proxies drop parameters from a URL, and limit its length. It is safe for concurrent use.
type httpTransport struct {
	endpoint *endpoint
	client   *httpClient
}

// begin sends nothing, as HTTP cannot hold an insert open. So an ALTER can come between the
// check of the table and the rows, which are then what they would be had it come just after them.
func (t *httpTransport) begin(_ context.Context, in Insert, settings requestSettings) (pendingInsert, error) {
	return httpInsert{transport: t, in: in, settings: settings}, nil
}

func (t *httpTransport) close() { t.client.connections.CloseIdleConnections() }

// inStatement lists the settings for the SETTINGS clause.
func inStatement(settings requestSettings) []cluster.Setting {
	return slices.DeleteFunc(slices.Clone(settings.all), func(s cluster.Setting) bool { return onlyInURL.MatchString(s.Name) })
}

// parametersFor has nothing on which the guarantee rests. A proxy may drop any of it.
func parametersFor(sql string, settings requestSettings) url.Values {
	// Without stacktrace the server cuts an error off at the words "Stack trace", also in a
	// quoted value, and the end that names a view is lost.
	parameters := url.Values{"wait_end_of_query": {"1"}, "stacktrace": {"1"}}
	for _, s := range slices.Concat(settings.early, settingsToParse(sql)) {
		parameters.Set(s.Name, s.Value)
	}
	return parameters
}

// insert posts a statement, and behind it its block.
func (t *httpTransport) insert(ctx context.Context, sql string, settings requestSettings, block native.Block) error {
	parameters, compression := parametersFor(sql, settings), t.endpoint.compression
	if compression != compress.None {
		parameters.Set("decompress", "1")
	}

	return t.client.execute(ctx, httpRequest{parameters: parameters, write: func(w io.Writer) error {
		return native.WriteFormat(w, sql+"\n", block, compression)
	}})
}

// echo uses an INSERT that throws the text and selects no row, as some proxies treat only inserts
// in a way of their own. One that acknowledges it has not passed it on, and the text is then empty.
func (t *httpTransport) echo(ctx context.Context, in Insert, settings requestSettings, expression string) (string, error) {
	var names, values []string
	for i, c := range in.Plan.Columns {
		names = append(names, table.Identifier(c.Name))
		values = append(values, fmt.Sprintf("defaultValueOfTypeName(%s) AS c%d", table.Literal(c.Type), i))
	}
	sql := fmt.Sprintf("%s%s SELECT %s WHERE throwIf(1, concat(%s, %s, ']'))", insertInto(in.Plan.Table.Name, names),
		settingsClause(inStatement(settings)), strings.Join(values, ", "), table.Literal(echoStart+"["), expression)

	err := t.insert(ctx, sql, settings, native.Block{})
	if err == nil {
		return "", nil
	}
	code, message := codeAndMessage(err)
	if match := echoed.FindStringSubmatch(message); code == codeFunctionThrowIfValueIsNonZero && match != nil {
		return match[1], nil
	}
	if _, isProxysOwn := errors.AsType[*clickhouse.HTTPError](err); isProxysOwn && code == 0 {
		err = fmt.Errorf("%w; either the server is away, or a proxy does not pass its errors on, which sink needs", err)
	}
	return "", t.endpoint.explain(err)
}

func (t *httpTransport) query(ctx context.Context, q transportQuery) ([]string, error) {
	sql := q.sql + uniqueComment() + settingsClause(inStatement(q.settings)) + " FORMAT RowBinary"
	request := httpRequest{parameters: parametersFor(sql, q.settings)}
	if q.external == nil {
		request.write = func(w io.Writer) error { return native.WriteFormat(w, sql, native.Block{}, compress.None) }
	} else {
		boundary := rand.Text()
		request.contentType = "multipart/form-data; boundary=" + boundary
		request.write = func(w io.Writer) error { return writeForm(w, boundary, sql, q.external) }
	}

	client := t.client
	if q.onNewConnection {
		client = newHTTPClient(t.endpoint)
		defer client.connections.CloseIdleConnections()
	}
	answer, err := client.post(ctx, request)
	if err != nil {
		return nil, t.endpoint.explainFor(q, err)
	}
	defer answer.Close()

	values, err := readStrings(answer)
	return values, t.endpoint.explain(err)
}

// uniqueComment makes a query's text one that no proxy has in its cache.
func uniqueComment() string { return " /* " + rand.Text() + " */" }

// writeForm writes a query with its external table. The server joins the parts of the query.
func writeForm(w io.Writer, boundary, sql string, external *native.External) error {
	form := multipart.NewWriter(w)
	err := form.SetBoundary(boundary)
	for part := range slices.Chunk([]byte(sql), maxFieldBytes) {
		err = errors.Join(err, form.WriteField("query", string(part)))
	}
	err = errors.Join(err, form.WriteField(external.Name+"_format", "Native"), form.WriteField(external.Name+"_structure", structureOf(external.Block)))
	if err != nil {
		return err
	}

	file, err := form.CreateFormFile(external.Name, external.Name)
	if err != nil {
		return err
	}
	if err := native.WriteFormat(file, "", external.Block, compress.None); err != nil {
		return err
	}
	return form.Close()
}

// readStrings reads one String column in the RowBinary format.
func readStrings(r io.Reader) (values []string, err error) {
	in := proto.NewReader(r)
	for {
		value, err := in.Str()
		if errors.Is(err, io.EOF) {
			return values, nil
		}
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
}

// httpInsert is an insert of which the server knows nothing yet.
type httpInsert struct {
	transport *httpTransport
	in        Insert
	settings  requestSettings
}

// send writes the deadline of an exact insert into its statement.
func (h httpInsert) send(ctx context.Context, opened time.Time) (native.Receipt, error) {
	condition := ""
	if h.in.Exact {
		deadline := opened.Add(h.in.timeout())
		condition = fmt.Sprintf("NOT throwIf(now() > toDateTime(%d), %s)", deadline.Unix(), table.Literal(pastDeadline))
	}
	st := newStatement(h.in.Plan, h.in.Blocks, condition)
	sql := st.sql(slices.Concat(inStatement(h.settings), formatSettings()))

	if err := h.transport.insert(ctx, sql, h.settings, st.block); err != nil {
		failure := h.transport.endpoint.explainSent(err)
		if h.in.Exact && isPastDeadline(failure) {
			failure.Class = Transient // no row is to blame
		}
		return native.Receipt{}, failure
	}
	return native.Receipt{}, nil
}

func (httpInsert) abandon(context.Context) {}
