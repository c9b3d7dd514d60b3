package credential

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// TLS secures a connection. Any key of it turns it on.
type TLS struct {
	Enabled            bool   `mapstructure:"enabled" help:"Turns TLS on or off. true is enough for a server that the system trusts."`
	CAFile             string `mapstructure:"ca_file" help:"The PEM certificates to trust. By default, those of the system."`
	CertFile           string `mapstructure:"cert_file" help:"A client certificate in PEM form. It needs key_file."`
	KeyFile            string `mapstructure:"key_file" help:"The key of the client certificate."`
	ServerName         string `mapstructure:"server_name" help:"The name that the server's certificate must have. By default, the host."`
	InsecureSkipVerify bool   `mapstructure:"insecure_skip_verify" help:"Trust any server."`
}

// Settings returns nil without TLS, or else a function that reads the files anew.
func (t TLS) Settings() func() (*tls.Config, error) {
	if !t.Enabled {
		return nil
	}
	return t.Load
}

// Load reads the files.
func (t TLS) Load() (*tls.Config, error) {
	c := &tls.Config{ServerName: t.ServerName, InsecureSkipVerify: t.InsecureSkipVerify, MinVersion: tls.VersionTLS12}
	if t.CAFile != "" {
		text, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		c.RootCAs = x509.NewCertPool()
		found := c.RootCAs.AppendCertsFromPEM(text)
		if !found {
			return nil, fmt.Errorf("ca_file: %s has no certificate in PEM form", t.CAFile)
		}
	}
	if t.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
		c.Certificates = []tls.Certificate{pair}
	}
	return c, nil
}
