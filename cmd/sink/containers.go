package main

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// An Avro container file has its own schema, but format: avro demands a schema_file or a registry
// all the same. For a user who has given neither, init proposes a schema without fields.
const (
	emptySchema     = `{"type":"record","name":"empty","fields":[]}`
	emptySchemaFile = "empty.avsc"

	emptySchemaNote = "#\n# The messages are Avro container files, and each is read with its own schema. format: avro still needs\n" +
		"# a schema_file, for any message that is no container file. Make one beside this configuration:\n#\n" +
		"#   echo '" + emptySchema + "' > " + emptySchemaFile + "\n"
)

// findWithEmptySchema is find for Avro container files. It reads them with a temporary schema
// file, and opens the configuration with a comment on how to make a lasting one.
func (d *draft) findWithEmptySchema(ctx context.Context, samples []byte) (text, statement string, err error) {
	folder, err := os.MkdirTemp("", "sink-init")
	if err != nil {
		return "", "", err
	}
	defer os.RemoveAll(folder)

	trial := *d
	trial.format = "avro"
	trial.schemaFile = filepath.Join(folder, emptySchemaFile)
	if err := os.WriteFile(trial.schemaFile, []byte(emptySchema), 0o600); err != nil {
		return "", "", err
	}

	text, statement, err = trial.find(ctx, samples)
	text = strings.Replace(text, strconv.Quote(trial.schemaFile), strconv.Quote(emptySchemaFile), 1)
	return emptySchemaNote + text, statement, err
}
