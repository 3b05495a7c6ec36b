// Package registry is the client of a schema registry that has Confluent's API.
package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/twmb/avro"
	"github.com/twmb/franz-go/pkg/sr"

	"tailrace/internal/conn"
	"tailrace/internal/fault"
	"tailrace/internal/preflight"
)

// Options is a [sink.NAME.registry].
type Options struct {
	URL      string      `toml:"url"`
	User     string      `toml:"user"`
	Password conn.Secret `toml:"password"`
	TLS      conn.TLS    `toml:"tls"`
}

// Client is safe for concurrent use.
type Client struct {
	opts Options
	// section is its table in the configuration, for the fixes in errors.
	section string
	// schemas has the *avro.Schema of each id that was asked for.
	schemas sync.Map
}

// New does not touch the network.
func New(opts Options, section string) *Client { return &Client{opts: opts, section: section} }

// call runs do over a connection of its own. Calls are rare, and each thus reads the TLS files anew.
func (c *Client) call(ctx context.Context, doing string, do func(context.Context, *sr.Client) error) error {
	const timeout = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	tlsConfig, err := c.opts.TLS.Config()
	if err != nil {
		return fault.Fatalf("%v", err).Fixf("correct %s.tls", c.section)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, DisableKeepAlives: true}
	options := []sr.ClientOpt{sr.URLs(c.opts.URL), sr.HTTPClient(&http.Client{Transport: transport})}
	if c.opts.User != "" {
		options = append(options, sr.BasicAuth(c.opts.User, string(c.opts.Password)))
	}
	client, err := sr.NewClient(options...)
	if err == nil {
		err = do(ctx, client)
	}
	return c.explain(doing, err)
}

func (c *Client) explain(doing string, err error) error {
	if err == nil {
		return nil
	}
	if fatal := conn.HandshakeError("the schema registry", c.section+".tls", err); fatal != nil {
		return fatal
	}
	if refusal, ok := errors.AsType[*sr.ResponseError](err); ok {
		cause := fault.Fatalf("the schema registry does not let Tailrace %s: %s %.500s",
			doing, http.StatusText(refusal.StatusCode), refusal.Message)
		switch refusal.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			return cause.Fixf("correct user and password in [%s], or allow that user the subject", c.section)
		case http.StatusConflict, http.StatusUnprocessableEntity:
			return cause.Fixf("make the schema compatible with the subject's earlier ones, or relax its compatibility")
		case http.StatusNotFound, http.StatusMethodNotAllowed:
			return cause.Fixf("see that %s.url is the root of Confluent's API there", c.section)
		}
		err = fmt.Errorf("it answers %d", refusal.StatusCode)
	}
	return fmt.Errorf("cannot %s at the schema registry: %w", doing, err)
}

// Register returns a schema's id. The same schema gets the same id again.
func (c *Client) Register(ctx context.Context, subject, schema string) (id int, err error) {
	err = c.call(ctx, "register a schema for "+subject, func(ctx context.Context, client *sr.Client) (err error) {
		id, err = client.RegisterSchema(ctx, subject, sr.Schema{Schema: schema}, 0, 0)
		return err
	})
	return id, err
}

// Schema returns the schema that has an id, and remembers it.
func (c *Client) Schema(ctx context.Context, id int) (*avro.Schema, error) {
	if known, ok := c.schemas.Load(id); ok {
		schema, _ := known.(*avro.Schema)
		return schema, nil
	}
	var found sr.Schema
	err := c.call(ctx, fmt.Sprint("read the schema ", id), func(ctx context.Context, client *sr.Client) (err error) {
		found, err = client.SchemaByID(ctx, id)
		return err
	})
	if err != nil {
		return nil, err
	}
	schema, err := avro.Parse(found.Schema)
	if err == nil {
		c.schemas.Store(id, schema)
	}
	return schema, err
}

// Preflight implements preflight.Checker.
func (c *Client) Preflight(ctx context.Context, report *preflight.Report) {
	err := c.call(ctx, "list the subjects", func(ctx context.Context, client *sr.Client) error {
		_, err := client.Subjects(ctx)
		return err
	})
	if !report.Failed(err) {
		report.Fact("the schema registry answers at %s", c.opts.URL)
	}
}
