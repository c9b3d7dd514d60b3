package testserver

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

const apicurioVersion = "2.3.1.Final"

// The versions of Apicurio's serializers.
const (
	ApicurioSerializers2 = "2.6.13.Final"
	ApicurioSerializers3 = "3.1.7"
)

// Apicurio is a registry that keeps its schemas in memory.
type Apicurio struct {
	*Process
	// URL is its root, below which its APIs are.
	URL string
}

// StartApicurio starts one with its log in dir. It is fetched on first use.
func StartApicurio(ctx context.Context, dir string) (*Apicurio, error) {
	home, err := fetchApicurio(ctx)
	if err != nil {
		return nil, err
	}
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}

	a := &Apicurio{URL: "http://" + address}
	jar := filepath.Join(home, "apicurio-registry-app-"+apicurioVersion+"-runner.jar")
	cmd := java(dir, jar, "-Dquarkus.http.host=127.0.0.1", "-Dquarkus.http.port="+portOf(address), "-jar", jar)
	if a.Process, err = StartProcess(cmd, filepath.Join(dir, "apicurio.log")); err != nil {
		return nil, err
	}
	return a, a.AwaitReady(ctx, a.probe)
}

func fetchApicurio(ctx context.Context) (string, error) {
	if err := require("java", "a JDK, 17 or later", "run Apicurio Registry"); err != nil {
		return "", err
	}
	return cached("apicurio-"+apicurioVersion, func(dir string) error {
		if err := require("mvn", "Maven", "fetch Apicurio Registry"); err != nil {
			return err
		}
		artifact := "-Dartifact=io.apicurio:apicurio-registry-app:" + apicurioVersion + ":tar.gz:all"
		if err := run(exec.CommandContext(ctx, "mvn", "-B", "-q", "dependency:copy", artifact, "-DoutputDirectory=."), dir); err != nil {
			return err
		}

		archive := filepath.Join(dir, "apicurio-registry-app-"+apicurioVersion+"-all.tar.gz")
		if err := run(exec.CommandContext(ctx, "tar", "xzf", archive), dir); err != nil {
			return err
		}
		return os.Remove(archive)
	})
}

func (a *Apicurio) probe(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.URL+"/apis/registry/v2/search/artifacts", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answers %s", response.Status)
	}
	return nil
}

// Serialization is a value for one of Apicurio's serializers. See java/ApicurioClient.java.
type Serialization struct {
	Encoding
	Topic string
	// Settings are like use-id=contentId, without the apicurio.registry. that they all start with.
	Settings []string
}

// Serialize has the serializers of a version register each schema, and returns the records that they make.
func (a *Apicurio) Serialize(ctx context.Context, version string, values ...Serialization) ([]*kgo.Record, error) {
	artifact, root := "io.apicurio:apicurio-registry-serdes-%s-serde:%s", a.URL
	if version == ApicurioSerializers3 {
		front := a.startFront()
		defer front.Close()
		artifact, root = "io.apicurio:apicurio-registry-%s-serde-kafka:%s", front.URL
	}
	classPath, err := fetchJars(ctx, "Apicurio's serializers", "apicurio-serializers-"+version,
		fmt.Sprintf(artifact, "avro", version), fmt.Sprintf(artifact, "protobuf", version))
	if err != nil {
		return nil, err
	}
	if classPath, err = withClasses(ctx, classPath, "ApicurioClient.java"); err != nil {
		return nil, err
	}

	var lines strings.Builder
	for _, v := range values {
		schema, err := v.schemaBytes(ctx)
		if err != nil {
			return nil, err
		}
		words := []string{v.Kind, v.Topic, base64.StdEncoding.EncodeToString(schema), base64.StdEncoding.EncodeToString([]byte(v.Value)),
			"url=" + root + "/apis/registry/v2", "auto-register=true"}
		fmt.Fprintln(&lines, strings.Join(append(words, v.Settings...), " "))
	}

	cmd := java(os.TempDir(), classPath, "ApicurioClient")
	cmd.Stdin = strings.NewReader(lines.String())
	out, err := cmd.CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("the serializers of Apicurio %s: %w\n%s", version, err, out[max(0, len(out)-4000):])
	}

	var records []*kgo.Record
	for line := range strings.Lines(string(out)) {
		if text, isAnswer := strings.CutPrefix(strings.TrimSpace(line), "="); isAnswer {
			records = append(records, parseRecord(values[len(records)].Topic, text))
		}
	}
	return records, nil
}

// startFront serves the serializers of version 3. They post a schema and its references as plain
// JSON, which a server of this age would store as the schema.
func (a *Apicurio) startFront() *httptest.Server {
	return httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(&url.URL{Scheme: "http", Host: strings.TrimPrefix(a.URL, "http://")})
		if r.In.Method == http.MethodPost {
			r.Out.Header.Set("Content-Type", "application/create.extended+json")
		}
	}})
}

func parseRecord(topic, line string) *kgo.Record {
	words := strings.Split(line, " ")
	record := &kgo.Record{Topic: topic}
	record.Value, _ = base64.StdEncoding.DecodeString(words[0])
	for _, word := range words[1:] {
		name, text, _ := strings.Cut(word, ":")
		value, _ := base64.StdEncoding.DecodeString(text)
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: value})
	}
	return record
}
