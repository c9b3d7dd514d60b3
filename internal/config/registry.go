package config

import (
	"slices"

	"chsink/internal/credential"
	"chsink/internal/registry"
)

func (p *problems) completeRegistry(path string, r *registry.Options) {
	if len(r.URLs) == 0 && p.given(path) {
		p.add(path+".url", "is required, like http://localhost:8081")
	}
	for _, address := range r.URLs {
		p.checkURL(path+".url", address, "http://localhost:8081")
	}
	if slices.ContainsFunc(r.URLs, func(other string) bool { return !registry.SameAPI(r.URLs[0], other) }) {
		p.add(path+".url", "must list the nodes of one registry, all with the same API and context")
	}

	useID := r.UseID // which has no default to fill in
	p.choose(path+".use_id", &useID, registry.UseGlobalID, registry.UseContentID)
	if r.UseID != "" && !slices.ContainsFunc(r.URLs, registry.IsApicurio) {
		p.add(path+".use_id", "applies only to Apicurio, whose url ends in /apis/registry/v2 or /apis/registry/v3")
	}

	p.completeTLS(path+".tls", &r.TLS)
	p.completeRegistryLogin(path, r)
}

func (p *problems) completeRegistryLogin(path string, r *registry.Options) {
	p.completeSecret(path+".password", &r.Password, &r.PasswordFile)
	p.completeSecret(path+".token", &r.Token, &r.TokenFile)

	hasToken := r.Token != "" || r.TokenFile != ""
	if hasToken && (r.Username != "" || r.TokenURL != "") {
		p.add(path, "has a token, and a username or token_url too; keep one way to log in")
	}
	if !hasToken && r.TokenURL == "" {
		p.refuseKeys(path, "token, token_file or token_url", "logical_cluster", "identity_pool")
	}
	if r.TokenURL == "" {
		p.refuseKeys(path, "token_url", "scopes", "token_ca_file")
		return
	}

	p.checkURL(path+".token_url", r.TokenURL, "https://login.example.com/oauth2/token")
	if r.Username == "" || r.Password == "" && r.PasswordFile == "" {
		p.add(path+".token_url", "needs the client's id and secret, as username and password")
	}
	p.resolve(&r.TokenCAFile)
	if _, err := (credential.TLS{CAFile: r.TokenCAFile}).Load(); err != nil {
		p.add(path+".token_ca_file", "%v", err)
		p.standIns.offerForFile(err, path+".token_ca_file", anyCertificates)
	}
}

// refuseKeys refuses those of the keys that are given, as they need another.
func (p *problems) refuseKeys(path, needed string, keys ...string) {
	for _, key := range keys {
		if p.given(path + "." + key) {
			p.add(path+"."+key, "applies only with %s; remove it", needed)
		}
	}
}
