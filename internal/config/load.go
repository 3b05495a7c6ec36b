package config

import (
	"cmp"
	"strings"
)

const keyHTTPListen = "http.listen"

// Flag is a command-line flag that sets a key.
type Flag struct {
	Name, Key, Value string
}

// Inputs is where a configuration comes from.
type Inputs struct {
	// File is the path given by --config, if any.
	File    string
	Environ []string
	Flags   []Flag
	// Watch is the values of --watch.
	Watch []string
	Need  Need
	// Running is set for a reload, and gives the values that cannot change.
	Running *Config
}

// Error lists every mistake in a configuration.
type Error struct {
	Problems []string
}

func (e *Error) Error() string {
	return "the configuration is not valid:\n  " + strings.Join(e.Problems, "\n  ")
}

// Load returns the configuration, or an *Error. Flags override the environment,
// which overrides the file.
func Load(in Inputs) (*Config, error) {
	env := newEnvironment(in.Environ)
	in.File = cmp.Or(in.File, env[envConfig])
	// A reload must not lose the rules of a file that has gone, so it asks for the file by name.
	if in.Running != nil && in.Running.hadFile {
		in.File = cmp.Or(in.File, defaultFile)
	}

	config := defaults()
	found, ok := bind(&config, in)
	if in.Need == NeedHTTP && (ok || found.isSet(keyHTTPListen)) {
		return addressOnly(&config, found)
	}
	if !ok {
		return nil, &Error{found.problems}
	}
	config.Files = found.secretFiles
	config.hadFile = found.hadFile

	c := &checker{findings: found, config: &config, need: in.Need}
	if in.Running != nil {
		config.keepIdentity(in.Running)
	}
	c.derive()
	c.validate()
	if in.Running != nil {
		config.keepRunning(in.Running)
	}
	switch in.Need {
	case NeedPipeline, NeedSource, NeedRecord:
		c.buildKeys()
		c.buildRules(in.Watch, env)
		c.buildViews()
	case NeedTriggers:
		c.checkTriggers()
	case NeedRealtime:
		c.buildKeys()
		c.checkRealtime()
	case NeedBroker, NeedHTTP:
	}
	if len(c.problems) == 0 {
		c.checkAcrossParts(in.Watch, env)
	}
	if len(c.problems) > 0 {
		return nil, &Error{c.problems}
	}
	config.Warnings = c.warnings
	return &config, nil
}

// addressOnly disregards the mistakes in every key but the HTTP address. An instance keeps running when it refuses a
// reload, and its health check must not fail because of the file that it refused.
func addressOnly(config *Config, found findings) (*Config, error) {
	c := &checker{findings: found, config: config, need: NeedHTTP}
	if config.HTTP.Listen != "" {
		c.checkAddress(keyHTTPListen, config.HTTP.Listen)
	}
	if c.failed[keyHTTPListen] {
		return nil, &Error{c.problems}
	}
	return config, nil
}

// checker completes a decoded configuration, and checks what its values mean.
type checker struct {
	findings
	config *Config
	need   Need
}
