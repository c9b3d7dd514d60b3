package config

import (
	"path/filepath"
	"strings"

	"chsink/internal/credential"
)

// resolve makes a relative path start at the configuration's folder.
func (p *problems) resolve(file *string) {
	if *file != "" && !filepath.IsAbs(*file) {
		*file = filepath.Join(p.folder, *file)
	}
}

// completeSecret reads the secret at path from the key beside it that ends in _file.
func (p *problems) completeSecret(path string, secret *credential.Secret, file *string) {
	p.resolve(file)
	if *file == "" {
		return
	}
	if *secret != "" {
		p.add(path+"_file", "%s is set too; keep one of them", path[strings.LastIndexByte(path, '.')+1:])
	}
	var err error
	if *secret, err = credential.ReadSecret(*file); err != nil {
		p.add(path+"_file", "%v", err)
		p.standIns.offerForFile(err, path+"_file", anyFile)
	}
}

func (p *problems) completeTLS(path string, t *credential.TLS) {
	if !p.given(path + ".enabled") {
		t.Enabled = p.given(path) || *t != credential.TLS{}
	}
	p.resolve(&t.CAFile)
	p.resolve(&t.CertFile)
	p.resolve(&t.KeyFile)
	if (t.CertFile == "") != (t.KeyFile == "") {
		p.add(path, "a client certificate needs both cert_file and key_file")
	} else if _, err := t.Load(); err != nil && t.Enabled {
		p.add(path, "%v", err)
		p.standIns.offerForFile(err, path+".enabled", "false")
	}
}
