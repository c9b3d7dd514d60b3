package writer

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/ClickHouse/ch-go/compress"

	"chsink/internal/cluster"
	"chsink/internal/link"
	"chsink/internal/native"
)

// The most connections of each kind that are kept for each server. The inserts of a pattern's
// tables come in bursts, and making a native connection costs more than a small insert does.
const (
	maxIdle       = 8
	maxIdleNative = 32
)

// server is one address of ClickHouse. It only joins the parts that talk to that address, each of
// which is safe for concurrent use.
type server struct {
	*endpoint
	sql       *querier
	transport transport
	catalog   *catalog
	profile   *profile
	sampler   *sampler
	// scans runs the long queries of an audit.
	scans *querier
}

func newServer(options cluster.Options, address string) *server {
	e := newEndpoint(options, address)
	sql := &querier{endpoint: e}
	s := &server{endpoint: e, sql: sql, catalog: &catalog{endpoint: e, sql: sql}, profile: &profile{sql: sql}}

	if options.Protocol == protocolHTTP {
		client := newHTTPClient(e)
		sql.overHTTP = client
		s.transport = &httpTransport{endpoint: e, client: client}
	} else {
		s.transport = &nativeTransport{endpoint: e}
	}
	s.sampler = &sampler{transport: s.transport}
	s.scans = &querier{endpoint: e, overHTTP: sql.overHTTP, patience: scanTimeout}
	return s
}

func (s *server) close() {
	s.sql.close()
	s.scans.close()
	s.transport.close()
}

// transport carries rows to one server, over the native protocol or over HTTP. Each of its
// requests stands alone, so a balancer may send the next one to another server.
type transport interface {
	// begin starts an insert, as far as the protocol can without its rows.
	begin(ctx context.Context, in Insert, settings requestSettings) (pendingInsert, error)
	// query runs a statement that returns nothing or one String column.
	query(ctx context.Context, q transportQuery) ([]string, error)
	// echo has the server evaluate a constant text, in a statement that travels as the insert would.
	echo(ctx context.Context, in Insert, settings requestSettings, expression string) (string, error)
	// close drops the kept connections.
	close()
}

// pendingInsert is an insert that waits for its rows. Exactly one method must be called.
type pendingInsert interface {
	// send sends the rows. opened is a reading of the server's time since begin, from which
	// the deadline runs if the protocol has not started it.
	send(ctx context.Context, opened time.Time) (native.Receipt, error)
	abandon(ctx context.Context)
}

// transportQuery is a statement for a transport.
type transportQuery struct {
	sql      string
	settings requestSettings
	// external, unless nil, is a table that the query reads. An error may then be a row's fault.
	external *native.External
	// onNewConnection lets a balancer that goes by connections choose anew.
	onNewConnection bool
}

// explainFor classifies the error of a query, and returns nil for nil.
func (e *endpoint) explainFor(q transportQuery, err error) error {
	if err != nil && q.external != nil && q.external.Block.Rows > 0 {
		return e.explainSent(err)
	}
	return e.explain(err)
}

// endpoint says where a server is and how to log in. It never changes.
type endpoint struct {
	address, user string
	// password and tls give the current values, which may be rotated. tls is nil for plain TCP.
	password       func() string
	tls            func() (*tls.Config, error)
	hasCertificate bool
	compression    compress.Method
}

func newEndpoint(options cluster.Options, address string) *endpoint {
	return &endpoint{
		address:        address,
		user:           cmp.Or(options.Username, defaultUser),
		password:       options.Password.Following(options.PasswordFile),
		tls:            options.TLS.Settings(),
		hasCertificate: options.TLS.CertFile != "",
		compression:    compressionFor(options.Compression, address),
	}
}

// compressionFor reads the compression option. "auto" compresses unless the server is local.
func compressionFor(option, address string) compress.Method {
	host, _, _ := net.SplitHostPort(address)
	local := host == "localhost" || net.ParseIP(host).IsLoopback()

	switch {
	case option == "zstd":
		return compress.ZSTD
	case option == "none", option == "auto" && local:
		return compress.None
	}
	return compress.LZ4
}

func (e *endpoint) dial(ctx context.Context) (net.Conn, error) {
	return link.Dial(ctx, e.address, e.tls)
}
