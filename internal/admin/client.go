package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// client asks instances, for the commands and for the status page of another instance.
type client struct {
	http  *http.Client
	token string
	// asStranger has an instance answer as it would to anyone, even one that trusts this machine.
	asStranger bool
	// answerLimit is the most bytes of an answer.
	answerLimit int
}

// newTransport uses no proxy, which would get the token and choose one instance.
func newTransport() *http.Transport {
	return &http.Transport{DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext, IdleConnTimeout: 30 * time.Second}
}

// refusal is an answer other than 200.
type refusal struct {
	code int
	// text is empty unless the answer is plain text, as all of sink's refusals are.
	text string
}

func (r *refusal) Error() string {
	if r.text == "" {
		return fmt.Sprintf("the answer is %d %s; is sink running there?", r.code, http.StatusText(r.code))
	}
	return fmt.Sprintf("%.2000s", r.text)
}

func refusalOf(response *http.Response, body []byte) *refusal {
	text := strings.TrimSpace(string(body))
	if !strings.HasPrefix(response.Header.Get("Content-Type"), "text/plain") || strings.HasPrefix(text, "<") {
		text = ""
	}
	return &refusal{code: response.StatusCode, text: text}
}

// ask sends one request, and decodes its answer.
func ask[T any](ctx context.Context, c client, method, address string) (value T, err error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return value, err
	}
	if c.asStranger {
		request.Header.Set("Sec-Fetch-Site", "cross-site") // access.check denies that first of all
	} else if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}

	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return value, fmt.Errorf("%w; is sink running there?", failure.Err)
	}
	defer response.Body.Close()

	body, err := io.ReadAll(io.LimitReader(response.Body, int64(c.answerLimit)+1))
	switch {
	case err != nil:
		return value, err
	case response.StatusCode != http.StatusOK:
		return value, refusalOf(response, body)
	case len(body) > c.answerLimit:
		return value, fmt.Errorf("the answer is larger than the limit of %d MiB", c.answerLimit>>20)
	}

	if err := json.Unmarshal(body, &value); err != nil {
		return value, fmt.Errorf("the answer is not sink's: %w", err)
	}
	return value, nil
}
