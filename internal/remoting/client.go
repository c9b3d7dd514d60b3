package remoting

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"chsink/internal/link"
)

// The codes of replies.
const (
	OK          = 0
	SystemError = 1
	Denied      = 16
	NoTopic     = 17
	NoMessage   = 19
	FilteredOut = 20
	OffsetMoved = 21
	NoOffset    = 22
)

// Options apply to all connections of one client.
type Options struct {
	TLS       func() (*tls.Config, error)
	AccessKey string
	SecretKey func() string
	// MaxFrame is the size of the largest reply.
	MaxFrame int
	// Notice, unless nil, gets the server's own requests. It must not block.
	Notice func(Command)
	// Broken, unless nil, is called when a connection has ended.
	Broken func()
	// Probe, unless nil, is asked when the connection to an address has fallen silent. If it gives a
	// request, the connection ends only if that gets no answer either.
	Probe func(address string) (request Command, wanted bool)
}

// Client talks to one name server or broker.
type Client struct {
	*link.Peer[Command]
	options Options
}

// NewClient connects to nothing yet.
func NewClient(address string, o Options) *Client {
	read := func(in *bufio.Reader) (uint32, Command, error) {
		for {
			f, err := ReadFrame(in, o.MaxFrame)
			if err != nil || f.Reply {
				return f.ID, f.Command, err
			}
			if o.Notice != nil {
				o.Notice(f.Command)
			}
		}
	}
	c := &Client{options: o}
	c.Peer = link.NewPeer(address, link.Options[Command]{TLS: o.TLS, Read: read, Broken: o.Broken, Probe: c.probe})
	return c
}

func (c *Client) probe(id uint32) []byte {
	if c.options.Probe == nil {
		return nil
	}
	request, wanted := c.options.Probe(c.Address)
	if !wanted {
		return nil
	}
	return c.encode(request, id)
}

func (c *Client) encode(request Command, id uint32) []byte {
	if c.options.AccessKey != "" {
		request.Fields = signed(request, c.options.AccessKey, c.options.SecretKey())
	}
	return Frame{Command: request, ID: id}.Encode()
}

// Refusal is a reply whose code is not OK.
type Refusal struct {
	Address string
	Code    int
	Remark  string
}

func (r *Refusal) Error() string {
	remark, _, _ := strings.Cut(r.Remark, "\n") // the rest is a link or a stack
	text := fmt.Sprintf("%s answers: %.300s (code %d)", r.Address, strings.TrimSpace(remark), r.Code)
	if r.Code == Denied {
		text += "; check the source's username and password, and that user's permissions"
	}
	return text
}

// Refused reports whether err is a reply with that code.
func Refused(err error, code int) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Code == code
}

// Do sends a request. A reply that is not OK comes back with a Refusal.
func (c *Client) Do(ctx context.Context, timeout time.Duration, request Command) (Command, error) {
	reply, err := c.Call(ctx, timeout, func(id uint32) []byte { return c.encode(request, id) })
	if err == nil && reply.Code != OK {
		err = &Refusal{c.Address, reply.Code, reply.Remark}
	}
	return reply, err
}

func signed(request Command, accessKey, secretKey string) Fields {
	fields := Fields{"AccessKey": accessKey}
	maps.Copy(fields, request.Fields)
	mac := hmac.New(sha1.New, []byte(secretKey))
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		mac.Write([]byte(fields[name]))
	}
	mac.Write(request.Body)
	fields["Signature"] = base64.StdEncoding.EncodeToString(mac.Sum(nil))
	return fields
}
