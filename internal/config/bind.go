package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/go-viper/mapstructure/v2"
	koanfmaps "github.com/knadh/koanf/maps"
	tomlparser "github.com/knadh/koanf/parsers/toml/v2"
	"github.com/knadh/koanf/providers/confmap"
	envprovider "github.com/knadh/koanf/providers/env/v2"
	"github.com/knadh/koanf/providers/rawbytes"
	"github.com/knadh/koanf/v2"
	"github.com/pelletier/go-toml/v2"

	"tailrace/internal/textfile"
)

const defaultFile = "tailrace.toml"

// binder fills a struct from the layers. koanf reads, merges and decodes them,
// and calls two hooks: label as it merges a layer, and decodeSetting for each
// value that no stronger layer has replaced. So a ${VAR} or a secret's file in
// a value that is overridden is never looked up, and may be missing.
type binder struct {
	findings
	schema   reflect.Type
	env      environment
	need     Need
	mistakes []mistake
	// position counts the keys that label has seen.
	position int
}

// bind lays the file, the variables and the flags over the defaults that target
// holds. A key with a mistake keeps its default, so that the checks can go on
// and find the other mistakes. ok is false if they cannot, for want of the file.
func bind[T any](target *T, in Inputs) (found findings, ok bool) {
	b := &binder{
		findings: findings{origins: map[string]string{}, secretFiles: map[string]string{}, failed: map[string]bool{}},
		schema:   reflect.TypeFor[T](),
		env:      newEnvironment(in.Environ),
		need:     in.Need,
	}
	k := koanf.New(".")
	errFile := b.loadFile(k, in.File)
	errRest := errors.Join(
		b.loadVariables(k, in.Environ),
		b.loadFlags(k, in.Flags),
		k.UnmarshalWithConf("", target, koanf.UnmarshalConf{
			Tag:           keyTag,
			DecoderConfig: &mapstructure.DecoderConfig{DecodeHook: b.decodeSetting, IgnoreUntaggedFields: true},
		}),
	)
	b.reportMistakes()
	if errFile != nil {
		b.failFile(cmp.Or(in.File, defaultFile), errFile)
	}
	if errRest != nil {
		// The hooks leave the libraries nothing to refuse, unless a field has a type that the hooks do not know.
		// The libraries' own words may quote a secret.
		b.fail("tailrace", "cannot decode the configuration; this is a bug")
	}
	return b.findings, errFile == nil && errRest == nil
}

// labelled has koanf merge a layer as settings. origin says where the layer got a key.
func (b *binder) labelled(layer layer, origin func(key string) string) koanf.Option {
	return koanf.WithMergeFunc(func(values, merged table) error {
		koanfmaps.Merge(b.label(values, b.schema, "", source{layer, origin}), merged)
		return nil
	})
}

// loadFile loads the named file, or else the default one if it exists.
func (b *binder) loadFile(k *koanf.Koanf, named string) error {
	path := cmp.Or(named, defaultFile)
	text, err := textfile.Read(path)
	if named == "" && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	b.hadFile = true
	origin := func(string) string { return path }
	return k.Load(rawbytes.Provider([]byte(text)), tomlparser.Parser(), b.labelled(fileLayer, origin))
}

func (b *binder) failFile(path string, err error) {
	if !b.hadFile {
		b.check(path, withoutPath(err))
		return
	}
	// The parser's long form shows the line, which may hold a password.
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := syntax.Position()
		path = fmt.Sprintf("%s, line %d, column %d", path, line, column)
	}
	cause := strings.TrimPrefix(err.Error(), "toml: ")
	cause = firstByte.ReplaceAllString(cause, "outside ASCII, such as a curly quote or a non-breaking space")
	b.fail(path, "not valid TOML: %s", cause)
}

// firstByte is how the parser names a character of several bytes: by the first, as if that were one by itself.
var firstByte = regexp.MustCompile(`U\+00[C-F][0-9A-F] '.'`)

func (b *binder) loadVariables(k *koanf.Koanf, environ []string) error {
	keys := slices.DeleteFunc(keysOf(b.schema, ""), inTableList)
	known := []string{envWatch, envConfig}
	for _, key := range keys {
		for _, sink := range []string{"name", NATSSink, KafkaSink} {
			known = append(known, envName(strings.Replace(key, anyName, sink, 1)))
		}
	}
	provider := envprovider.Provider(".", envprovider.Opt{
		Prefix:      envPrefix,
		EnvironFunc: func() []string { return environ },
		TransformFunc: func(name, value string) (string, any) {
			key := envKey(name)
			if envName(key) == name && hasKey(keys, key) {
				return key, value
			}
			if strings.HasPrefix(key, "sink.") && slices.Contains(strings.Split(key, ".")[2:], "collection") {
				b.warn("ignoring the variable %s; a sink's entries can be set only in the file", name)
			} else if name != envWatch && name != envConfig {
				b.warn("ignoring the unknown variable %s; the nearest valid one is %s", name, nearest(name, known))
			}
			return "", nil
		},
	})
	err := k.Load(provider, nil, b.labelled(variableLayer, envName))
	slices.Sort(b.warnings)
	return err
}

func (b *binder) loadFlags(k *koanf.Koanf, flags []Flag) error {
	values := table{}
	names := map[string]string{}
	for _, flag := range flags {
		values[flag.Key] = flag.Value
		names[flag.Key] = "--" + flag.Name
	}
	origin := func(key string) string { return names[key] }
	return k.Load(confmap.Provider(values, "."), nil, b.labelled(flagLayer, origin))
}

// mistake is what is wrong with a setting.
type mistake struct {
	setting setting
	err     error
}

func (b *binder) refuse(s setting, err error) { b.mistakes = append(b.mistakes, mistake{s, err}) }

// reportMistakes lists those of the strongest layer first.
func (b *binder) reportMistakes() {
	slices.SortStableFunc(b.mistakes, func(x, y mistake) int {
		if x.setting.Layer != y.setting.Layer {
			return cmp.Compare(y.setting.Layer, x.setting.Layer)
		}
		if x.setting.Layer == variableLayer {
			return 0 // they stay in the order of the struct's fields
		}
		return cmp.Compare(x.setting.Position, y.setting.Position)
	})
	for _, m := range b.mistakes {
		_, unresolved := errors.AsType[unresolvedError](m.err)
		if !unresolved || b.need.uses(m.setting.Key) {
			b.check(m.setting.Written, m.err)
		}
		// Checks of a value that could not be read would only add noise.
		b.failed[m.setting.Key] = true
	}
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
