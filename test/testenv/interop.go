package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// These are other people's programs, which judge the formats that are made for them.

// DebeziumVersion is the newest whose settings this Kafka Connect can validate.
const DebeziumVersion = "3.5.0.Final"

// MongoDBConnector returns the plugin that has MongoDB's source and sink.
func MongoDBConnector() (string, error) {
	return Jars("org.mongodb.kafka", "mongo-kafka-connect", "2.0.1")
}

// DebeziumPlugin returns "mongodb" or "jdbc", with the jars that it needs beside this worker.
func DebeziumPlugin(name string) (string, error) {
	own, errOwn := Jars("io.debezium", "debezium-connector-"+name, DebeziumVersion)
	clients, errClients := Jars("org.apache.kafka", "kafka-clients", "4.1.1")
	driver, errDriver := Jars("org.postgresql", "postgresql", "42.7.7")
	worker, errWorker := ConnectJars()
	if err := errors.Join(errOwn, errClients, errDriver, errWorker); err != nil {
		return "", err
	}
	return install("debezium-"+name+"-plugin-"+DebeziumVersion, func(dir string) error {
		jars, _ := filepath.Glob(own + "/*.jar") // the patterns are well formed
		patterns := []string{clients + "/kafka-clients-*.jar"}
		if name == "jdbc" {
			// It fails with a Jackson of its own.
			jars = slices.DeleteFunc(jars, func(jar string) bool { return strings.Contains(jar, "/jackson-") })
			patterns = append(patterns, worker+"/jackson-*.jar", driver+"/postgresql-*.jar")
		}
		for _, pattern := range patterns {
			more, _ := filepath.Glob(pattern)
			jars = append(jars, more...)
		}
		err := os.MkdirAll(dir, 0o750)
		for _, jar := range jars {
			if linkErr := os.Link(jar, filepath.Join(dir, filepath.Base(jar))); !errors.Is(linkErr, os.ErrExist) {
				err = errors.Join(err, linkErr)
			}
		}
		return err
	})
}

// NewRegistry runs Apicurio, and returns the address of its copy of Confluent's API.
func NewRegistry(tb testing.TB) string {
	tb.Helper()
	const version = "2.3.1.Final"
	dir, err := install("apicurio-"+version, func(dir string) error {
		_, err := output(Command("mvn", "--quiet", "--batch-mode", "dependency:unpack", "-DoutputDirectory="+dir,
			"-Dartifact=io.apicurio:apicurio-registry-app:"+version+":tar.gz:all", "-Dproject.basedir="+dir,
			"-DmarkersDirectory="+dir))
		return err
	})
	Must(tb, err)
	address := NewAddress(tb)
	host, port, _ := net.SplitHostPort(address)
	process := startForTest(tb, Command("java", "-Xmx384m", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host="+host,
		"-Dquarkus.http.port="+port, "-jar", dir+"/apicurio-registry-app-"+version+"-runner.jar"))
	url := "http://" + address + "/apis/ccompat/v6"
	Must(tb, process.await(tb.Context(), func(ctx context.Context) error {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, url+"/subjects", nil) // the URL is well formed
		response, err := http.DefaultClient.Do(request)
		if err == nil && response.Body.Close() == nil && response.StatusCode != http.StatusOK {
			return errors.New(response.Status)
		}
		return err
	}))
	return url
}

func startForTest(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	process, err := Start(cmd)
	Must(tb, err)
	tb.Cleanup(process.Kill)
	return process
}

// Postgres is a server that lets the user postgres in without a password.
type Postgres struct {
	Address string
	dir     string
}

// NewPostgres installs and starts one. It does not run as root, and another user may not be able to enter the cache, so
// it is installed into a folder of its own.
func NewPostgres(tb testing.TB) *Postgres {
	tb.Helper()
	dir, err := os.MkdirTemp("", "tailrace-postgres-") //nolint:usetesting // only its owner can enter a test's own
	Must(tb, err)
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	Must(tb, fromCondaForge(dir+"/program", "postgresql=17"))
	const nobody = 65534
	command := func(name string, args ...string) *exec.Cmd {
		cmd := Command(dir+"/program/bin/"+name, append(args, "-D", dir+"/data")...)
		cmd.Dir = dir
		if os.Geteuid() == 0 {
			Must(tb, os.Chown(dir, nobody, nobody))
			cmd.SysProcAttr = childAttributes()
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		}
		return cmd
	}
	_, err = output(command("initdb", "--username", "postgres", "--auth", "trust", "--no-sync", "--encoding", "UTF8"))
	Must(tb, err)
	p := &Postgres{Address: NewAddress(tb), dir: dir}
	host, port, _ := net.SplitHostPort(p.Address)
	process := startForTest(tb, command("postgres", "-h", host, "-p", port, "-k", "", "-F"))
	tb.Cleanup(func() {
		process.Signal(syscall.SIGQUIT) // it then ends its own children
		process.Wait()
	})
	Must(tb, process.await(tb.Context(), func(context.Context) error {
		_, err := p.Query("select 1")
		return err
	}))
	return p
}

// Query returns a line for each row, with a space between its values.
func (p *Postgres) Query(sql string) (string, error) {
	return output(
		Command(p.dir+"/program/bin/psql", "--no-psqlrc", "--tuples-only", "--no-align", "--field-separator", " ",
			"--command", sql, fmt.Sprintf("postgresql://postgres@%s/postgres", p.Address)),
	)
}
