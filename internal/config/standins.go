package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"chsink/internal/credential"
)

// A stand-in is a variable, written as NAME=VALUE, that lets a configuration pass where one of
// its secrets is absent, as in CI. These are the values.
const (
	anyText = "stand-in"
	anyFile = os.DevNull
	// anyCertificates is the system's bundle on Debian, Ubuntu and Alpine.
	anyCertificates = "/etc/ssl/certs/ca-certificates.crt"
)

// AbsentError has mistakes of which some are variables that are not set, or files of secrets that cannot be read.
type AbsentError struct {
	Mistakes error
	// StandIns are the variables that would replace what is absent, as NAME=VALUE.
	StandIns []string
}

func (e *AbsentError) Error() string { return e.Mistakes.Error() }

func (e *AbsentError) Unwrap() error { return e.Mistakes }

// standIns is a set of stand-ins.
type standIns map[string]bool

// offerForFile adds the variable of the key at path, if err says that a file cannot be read.
// A file that has the wrong content is a mistake anywhere, and gets no stand-in.
func (s standIns) offerForFile(err error, path, value string) {
	if _, isUnreadable := errors.AsType[*fs.PathError](err); isUnreadable {
		variable, _ := lookUpVariable(path)
		s[variable+"="+value] = true
	}
}

// attachTo returns the mistakes, as an AbsentError if there are stand-ins.
func (s standIns) attachTo(mistakes error) error {
	if mistakes == nil || len(s) == 0 {
		return mistakes
	}
	return &AbsentError{Mistakes: mistakes, StandIns: slices.Sorted(maps.Keys(s))}
}

// CheckLoginFiles reads the files of the sasl keys. Parse leaves those to the first login, as
// they may appear after the start.
func (c *Config) CheckLoginFiles() error {
	var mistakes []error
	offered := standIns{}
	note := func(err error, path, standIn string) {
		if err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s: %w", path, err))
			offered.offerForFile(err, path, standIn)
		}
	}

	for _, name := range slices.Sorted(maps.Keys(c.Sources)) {
		sasl, path := c.Sources[name].connection.SASL, "sources."+name+".sasl"
		_, err := credential.TLS{CAFile: sasl.TokenCAFile}.Load()
		note(err, path+".token_ca_file", anyCertificates)
		note(checkReadable(sasl.KeytabFile), path+".keytab_file", anyFile)
		note(checkReadable(sasl.KerberosFile), path+".krb5_file", anyFile)
	}
	return offered.attachTo(errors.Join(mistakes...))
}

// checkReadable passes an empty name, which stands for no file.
func checkReadable(file string) error {
	if file == "" {
		return nil
	}
	_, err := os.ReadFile(file)
	return err
}
