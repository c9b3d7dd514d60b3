package testserver

import (
	"context"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

// StartMariaDB starts the system's MariaDB on new data, with a binary log of rows.
func StartMariaDB(ctx context.Context) (*Upstream, error) {
	for _, program := range []string{"mariadb-install-db", "mariadb"} {
		if err := require(program, "MariaDB's server and client", "test change streams"); err != nil {
			return nil, err
		}
	}
	server, err := exec.LookPath("mariadbd")
	if err != nil {
		server = "/usr/sbin/mariadbd" // which is not on an ordinary user's PATH
	}
	u, err := newUpstream("shop", syscall.SIGKILL)
	if err != nil {
		return nil, err
	}

	port := portOf(u.Address)
	u.client = []string{
		"mariadb", "--no-defaults", "--protocol=tcp", "--host=127.0.0.1", "--port=" + port, "--user=root",
		"--default-character-set=utf8mb4", "--batch", "--skip-column-names",
	}
	u.connector = []string{
		"connector.class=io.debezium.connector.mariadb.MariaDbConnector",
		"database.user=root",
		"database.password=",
		"database.server.id=2",
		"database.include.list=" + u.Schema,
		"schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory",
		"schema.history.internal.file.filename=schema-history",
	}

	common := []string{"--no-defaults", "--datadir=" + filepath.Join(u.dir, "data"), "--skip-name-resolve", "--innodb-log-file-size=16M"}
	initialize := u.command("mariadb-install-db", slices.Concat(common, []string{"--auth-root-authentication-method=normal", "--skip-test-db"})...)
	serve := u.command(server, slices.Concat(common, []string{
		"--bind-address=127.0.0.1", "--port=" + port, "--socket=socket", "--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=0",
		// The log's files are small, so that a test's positions span many.
		"--server-id=1", "--log-bin=binlog", "--binlog-format=ROW", "--max-binlog-size=1M",
	})...)
	if err := u.start(ctx, initialize, serve); err != nil {
		return nil, err
	}

	if _, err := u.Run(ctx, "CREATE DATABASE "+u.Schema); err != nil {
		u.Close()
		return nil, err
	}
	u.client = append(u.client, "--database="+u.Schema)
	return u, nil
}
