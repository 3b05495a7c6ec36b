package testenv

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"
)

// mongoProgram finds mongod or mongos on PATH, or installs it from conda-forge.
func mongoProgram(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil && os.Getenv(mongoVariable) == "" {
		return path, nil
	}
	prefix, err := installMongo()
	return filepath.Join(prefix, "bin", name), err
}

var installMongo = sync.OnceValues(func() (string, error) {
	return install("mongodb-"+mongoVersion, func(dir string) error {
		if err := fromCondaForge(dir, "mongodb="+mongoVersion); !errors.Is(err, errNoConda) {
			return err
		}
		return fmt.Errorf("MongoDB is needed and was not found. Either put mongod (6.0.9 or later) on PATH, "+
			"or install micromamba, mamba or conda, with which conda-forge's mongodb %s is then installed",
			mongoVersion)
	})
})

var errNoConda = errors.New("none of micromamba, mamba and conda is on PATH")

func fromCondaForge(dir, spec string) error {
	for _, installer := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(installer); err == nil {
			_, err := output(Command(installer, "create", "--yes", "--quiet", "--prefix", dir,
				"--override-channels", "--channel", "conda-forge", spec))
			return err
		}
	}
	return errNoConda
}

// install has fill make a folder in the cache, unless it has done so before.
func install(name string, fill func(dir string) error) (string, error) {
	cache, unlock, err := cacheDir()
	if err != nil {
		return "", err
	}
	defer unlock()
	dir := filepath.Join(cache, name)
	// An interrupted installation leaves the folder without this mark.
	mark := filepath.Join(dir, "installed")
	if _, err := os.Stat(mark); err == nil {
		return dir, nil
	}
	fmt.Fprintf(os.Stderr, "Installing %s into %s.\n", name, cache)
	if err := errors.Join(os.RemoveAll(dir), fill(dir)); err != nil {
		return "", err
	}
	return dir, os.WriteFile(mark, nil, 0o600)
}

// natsProgram builds nats-server.
var natsProgram = sync.OnceValues(func() (string, error) {
	if natsVersion != "" {
		dir, err := install("nats-"+natsVersion, func(dir string) error {
			cmd := Command("go", "install", "github.com/nats-io/nats-server/v2@v"+natsVersion)
			cmd.Env = append(os.Environ(), "GOBIN="+dir)
			_, err := output(cmd)
			return err
		})
		return filepath.Join(dir, "nats-server"), err
	}
	_, unlock, err := cacheDir()
	if err != nil {
		return "", err
	}
	defer unlock()
	return output(exec.CommandContext(context.Background(), "go", "tool", "-n", "nats-server"))
})

// ErrNoJava says that Kafka cannot be installed or run.
var ErrNoJava = errors.New("Java 17 and Maven are not both on PATH") //nolint:staticcheck // a proper noun

// HasJava reports whether Kafka can be installed and run.
func HasJava() bool {
	_, errJava := exec.LookPath("java")
	_, errMaven := exec.LookPath("mvn")
	return errJava == nil && errMaven == nil
}

// InCI reports whether a test that lacks something must fail, and not skip.
func InCI() bool { return os.Getenv("CI") != "" }

// KafkaVersion is that of the broker, and of Kafka Connect.
const KafkaVersion = "4.4.0"

//go:embed pom.xml
var pomText []byte

// Jars returns a folder with an artifact and all that it needs to run, which Maven fetches once.
func Jars(group, artifact, version string) (string, error) {
	if !HasJava() {
		return "", ErrNoJava
	}
	return install(artifact+"-"+version, func(dir string) error {
		pom := filepath.Join(dir, "pom.xml")
		if err := errors.Join(os.MkdirAll(dir, 0o750), os.WriteFile(pom, pomText, 0o600)); err != nil {
			return err
		}
		_, err := output(Command("mvn", "--quiet", "--batch-mode", "--file", pom,
			"-Djars.group="+group, "-Djars.artifact="+artifact, "-Djars.version="+version,
			"dependency:copy-dependencies", "-DoutputDirectory="+dir))
		return err
	})
}

var kafkaJars = sync.OnceValues(func() (string, error) { return Jars("org.apache.kafka", "kafka_2.13", KafkaVersion) })

// Install makes sure that every server can be started.
func Install() error {
	if _, err := mongoProgram("mongod"); err != nil {
		return err
	}
	if _, err := kafkaJars(); errors.Is(err, ErrNoJava) && !InCI() {
		fmt.Fprintf(os.Stderr, "%v, so whatever needs a real Kafka will be left out.\n", err)
	} else if err != nil {
		return err
	}
	_, err := natsProgram()
	return err
}

// cacheDir returns the folder for installed servers, locked against other
// test processes until unlock is called.
func cacheDir() (dir string, unlock func(), err error) {
	base, err := os.UserCacheDir()
	if err != nil {
		return "", nil, err
	}
	dir = filepath.Join(base, "tailrace")
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", nil, err
	}
	lock := flock.New(filepath.Join(dir, "install.lock"))
	return dir, func() { _ = lock.Unlock() }, lock.Lock()
}
