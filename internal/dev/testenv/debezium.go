package testenv

import (
	"testing"

	"chsink/internal/dev/testserver"
)

// OwnPostgres starts a PostgreSQL for one test.
func OwnPostgres(t testing.TB) *testserver.Upstream {
	t.Helper()
	SkipIfShort(t)

	upstream, err := testserver.StartPostgres(t.Context())
	Check(t, err)
	t.Cleanup(upstream.Close)
	return upstream
}

// OwnMariaDB starts a MariaDB for one test.
func OwnMariaDB(t testing.TB) *testserver.Upstream {
	t.Helper()
	SkipIfShort(t)

	upstream, err := testserver.StartMariaDB(t.Context())
	Check(t, err)
	t.Cleanup(upstream.Close)
	return upstream
}

// OwnDebezium starts a connector for the server's tables, and waits until it has read its snapshot.
func OwnDebezium(t testing.TB, upstream *testserver.Upstream, broker, prefix string) *testserver.Debezium {
	t.Helper()
	SkipIfShort(t)

	debezium, err := testserver.StartDebezium(t.Context(), t.TempDir(), upstream, broker, prefix)
	Check(t, err)
	t.Cleanup(debezium.Kill)
	return debezium
}
