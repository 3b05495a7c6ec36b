package testenv

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"tailrace/internal/retry"
)

// Connect is a standalone worker of Kafka Connect.
type Connect struct {
	*Process
	address string
}

// ConnectOptions says how to run one.
type ConnectOptions struct {
	Broker string
	// Plugins has a folder of jars for each.
	Plugins []string
	// Properties are the worker's, but for its addresses and files.
	Properties string
	JVM        []string
}

// ConnectJars returns the folder of the worker's own.
func ConnectJars() (string, error) { return Jars("org.apache.kafka", "connect-runtime", KafkaVersion) }

// StartConnect returns once the worker takes connectors.
func StartConnect(ctx context.Context, dir string, opts ConnectOptions) (*Connect, error) {
	runtime, errJars := ConnectJars()
	address, errAddress := FreeAddress()
	if err := errors.Join(errJars, errAddress, os.MkdirAll(dir+"/plugins", 0o700)); err != nil {
		return nil, err
	}
	for _, jars := range opts.Plugins {
		if err := os.Symlink(jars, filepath.Join(dir, "plugins", filepath.Base(jars))); err != nil {
			return nil, err
		}
	}
	properties := fmt.Appendf(nil, "%s\nbootstrap.servers=%s\nlisteners=http://%s\nplugin.discovery=only_scan\n"+
		"plugin.path=%s/plugins\noffset.storage.file.filename=%[4]s/offsets\n",
		opts.Properties, opts.Broker, address, dir)
	path := dir + "/worker.properties"
	if err := os.WriteFile(path, properties, 0o600); err != nil {
		return nil, err
	}
	process, err := Start(Command("java", slices.Concat(opts.JVM, []string{
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", runtime + "/*",
		"org.apache.kafka.connect.cli.ConnectStandalone", path,
	})...))
	if err != nil {
		return nil, err
	}
	c := &Connect{Process: process, address: address}
	for process.Running() && retry.Sleep(ctx, 100*time.Millisecond) {
		if _, err := c.Call(ctx, http.MethodGet, "", nil); err == nil {
			return c, nil
		}
	}
	process.Kill()
	return nil, fmt.Errorf("the worker has not started:\n%s", process.Log())
}

// Create adds a connector.
func (c *Connect) Create(ctx context.Context, name string, config map[string]string) error {
	body, _ := json.Marshal(config) // strings cannot fail
	_, err := c.Call(ctx, http.MethodPut, "/"+name+"/config", body)
	return err
}

// Failure returns the status of a connector that has failed, and otherwise nil.
func (c *Connect) Failure(ctx context.Context, name string) error {
	status, _ := c.Call(ctx, http.MethodGet, "/"+name+"/status", nil) // it has none at first
	if bytes.Contains(status, []byte(`"FAILED"`)) {
		return fmt.Errorf("the connector %s has failed: %s", name, status)
	}
	return nil
}

// Call makes a request for a path under /connectors.
func (c *Connect) Call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(
		ctx,
		method,
		"http://"+c.address+"/connectors"+path,
		bytes.NewReader(body),
	)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		return nil, fmt.Errorf("the worker answers %s: %s", response.Status, reply)
	}
	return reply, err
}
