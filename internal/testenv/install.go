package testenv

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

const mongoVersion = "8.0.23"

// mongoProgram finds mongod or mongos on PATH, or installs it from conda-forge.
func mongoProgram(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	prefix, err := installMongo()
	return filepath.Join(prefix, "bin", name), err
}

var installMongo = sync.OnceValues(func() (string, error) {
	cache, unlock, err := cacheDir()
	if err != nil {
		return "", err
	}
	defer unlock()
	prefix := filepath.Join(cache, "mongodb-"+mongoVersion)
	// An interrupted installation leaves the folder without this mark.
	mark := filepath.Join(prefix, "installed")
	if _, err := os.Stat(mark); err == nil {
		return prefix, nil
	}
	for _, installer := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(installer); err != nil {
			continue
		}
		fmt.Fprintf(os.Stderr, "Installing MongoDB %s into %s with %s.\n", mongoVersion, prefix, installer)
		if err := os.RemoveAll(prefix); err != nil {
			return "", err
		}
		if _, err := output(exec.CommandContext(context.Background(), installer, "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", "mongodb="+mongoVersion)); err != nil {
			return "", err
		}
		return prefix, os.WriteFile(mark, nil, 0o600)
	}
	return "", fmt.Errorf("MongoDB is needed and was not found. Either put mongod (6.0.9 or later) on PATH, "+
		"or install micromamba, mamba or conda, with which conda-forge's mongodb %s is then installed into %s", mongoVersion, prefix)
})

// natsProgram builds the version of nats-server that go.mod names.
var natsProgram = sync.OnceValues(func() (string, error) {
	_, unlock, err := cacheDir()
	if err != nil {
		return "", err
	}
	defer unlock()
	return output(exec.CommandContext(context.Background(), "go", "tool", "-n", "nats-server"))
})

// Install makes sure that every server can be started.
func Install() error {
	if _, err := mongoProgram("mongod"); err != nil {
		return err
	}
	_, err := natsProgram()
	return err
}
