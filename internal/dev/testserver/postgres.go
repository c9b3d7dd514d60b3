package testserver

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// StartPostgres starts the system's PostgreSQL on new data, with logical replication.
func StartPostgres(ctx context.Context) (*Upstream, error) {
	programs, err := postgresPrograms(ctx)
	if err != nil {
		return nil, err
	}
	// SIGKILL would leave its shared memory allocated.
	u, err := newUpstream("public", syscall.SIGQUIT)
	if err != nil {
		return nil, err
	}

	port := portOf(u.Address)
	u.client = []string{
		filepath.Join(programs, "psql"), "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1",
		"--no-align", "--tuples-only", "--field-separator=\t", "--pset=null=NULL",
		"host=127.0.0.1 user=postgres dbname=postgres client_encoding=UTF8 port=" + port,
	}
	u.connector = []string{
		"connector.class=io.debezium.connector.postgresql.PostgresConnector",
		"plugin.name=pgoutput",
		"database.user=postgres",
		"database.dbname=postgres",
	}

	initialize := u.command(filepath.Join(programs, "initdb"),
		"--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
	serve := u.command(filepath.Join(programs, "postgres"), "-D", "data",
		"--listen_addresses=127.0.0.1", "--port="+port, "--unix_socket_directories=", "--wal_level=logical", "--fsync=off")
	return u, u.start(ctx, initialize, serve)
}

// postgresPrograms finds the folder of the server's programs, which Debian keeps off the PATH.
func postgresPrograms(ctx context.Context) (string, error) {
	if err := require("pg_config", "PostgreSQL", "test change streams"); err != nil {
		return "", err
	}
	out, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output()
	if err != nil {
		return "", fmt.Errorf("pg_config --bindir: %w", err)
	}

	dir := strings.TrimSpace(string(out))
	return dir, require(filepath.Join(dir, "initdb"), "PostgreSQL's server", "test change streams")
}
