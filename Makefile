VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# RACE=-race adds the race detector, as CI does. It needs a C compiler, and nearly triples the time.
RACE ?=
DURATION ?= 0
BUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'

# Each of these folders has its own JavaScript tooling.
JS = examples internal/admin/page internal/realtime/browser

.PHONY: build dist test-dist test-examples test-interop demo test simulate test-simulation-catches lint chaos bench bench-peers \
	test-versions fuzz servers clean

build: ## bin/tailrace, statically linked
	$(BUILD) -o bin/tailrace ./cmd/tailrace

dist: ## archives and their checksums, in dist/
	rm -rf dist
	@set -e; for target in linux/amd64 linux/arm64 darwin/amd64 darwin/arm64; do \
	  name=tailrace_$(VERSION)_$${target%/*}_$${target#*/}; echo "dist/$$name.tar.gz"; \
	  GOOS=$${target%/*} GOARCH=$${target#*/} $(BUILD) -o dist/$$name/tailrace ./cmd/tailrace; \
	  tar --exclude node_modules -cf dist/files.tar README.md CONTRIBUTING.md config.example.toml \
	    docs deploy examples; \
	  tar -C dist/$$name -xf dist/files.tar; rm dist/files.tar; \
	  tar -C dist -czf dist/$$name.tar.gz $$name; rm -r dist/$$name; \
	done
	cd dist && { command -v sha256sum >/dev/null && sha256sum *.tar.gz || shasum -a 256 *.tar.gz; } > SHA256SUMS

test-dist: dist servers ## an unpacked archive, and go install in a clone, each do the main job
	go test -count=1 -tags dist -run TestDist ./test/e2e

demo: build ## everything running until Ctrl-C, or for DURATION=10s
	@CGO_ENABLED=0 go build -trimpath -o bin/demo ./examples/demo
	@bin/demo -duration $(DURATION)

servers:
	@go run ./test/testenv/install

# The longest package starts first, so that the others run beside it.
test: servers ## the tests, on real servers
	go test $(RACE) -count=1 -parallel $(if $(RACE),4,6) -timeout 45m ./test/e2e ./...

SIMULATE ?= -simulate.for 2m
simulate: ## the simulation, for long; SIMULATE='-simulate.faults 10000' passes flags on
	go test ./pipeline/pipelinetest -count=1 -timeout 0 -run 'TestSimulation$$' -v $(SIMULATE)

test-simulation-catches: ## shows that the simulation catches deliberate breakages
	go test ./pipeline/pipelinetest -count=1 -tags breakages -run TestBreakages -v

# Each is a MongoDB and a NATS. On NATS 2.10 the tests deliver at least once.
VERSIONS ?= 6.0.16/2.12.15 7.0.34/2.10.27 8.3.7/
test-versions: ## the tests on other versions of the servers
	@set -e; for pair in $(VERSIONS); do \
	  export TEST_MONGODB=$${pair%/*} TEST_NATS=$${pair#*/}; \
	  echo "MongoDB $$TEST_MONGODB, NATS $${TEST_NATS:-as in go.mod}"; \
	  $(MAKE) --no-print-directory test; \
	done

%/node_modules: %/package-lock.json
	cd $* && npm ci --no-audit --no-fund
	@touch $@

.venv: examples/requirements.txt
	python3 -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check -r $< ruff==0.17.8 mypy==2.5.0
	@touch .venv

.venv-interop: test/e2e/testdata/interop/requirements.txt
	python3 -m venv .venv-interop
	.venv-interop/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch .venv-interop

test-interop: servers .venv-interop ## other people's consumers read the formats that are made for them
	go test -count=1 -timeout 30m -tags interop -run TestInterop ./test/e2e

test-examples: servers examples/node_modules .venv ## the examples, on real servers
	go test -count=1 -tags examples -run TestExample ./test/e2e

lint: $(JS:=/node_modules) .venv
	@unformatted=$$(gofmt -l $$(git ls-files "*.go")); \
	  test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	go vet ./...
	golangci-lint run
	for folder in $(JS); do (cd $$folder && npm run --silent lint) || exit 1; done
	.venv/bin/ruff check --no-cache examples test/e2e/testdata/interop && .venv/bin/ruff format --no-cache --check examples
	.venv/bin/mypy --strict --cache-dir /dev/null examples/search-index examples/consumers

chaos: build servers ## a fault campaign; CHAOS='-for 10m -seed 2' passes flags on
	go run ./test/chaos $(CHAOS)

bench: build servers ## BENCH='-rounds 1' passes flags on; BENCH='-beside COMMIT' compares with that build
	go run ./test/bench $(BENCH)

bench-peers: build servers ## beside the Kafka connectors of Debezium and MongoDB
	go run ./test/bench -peers $(BENCH)

FUZZTIME ?= 30s
fuzz:
	go test ./internal/extjson -run '^$$' -fuzz FuzzAppendDocument -fuzztime $(FUZZTIME)
	go test ./internal/rules -run '^$$' -fuzz FuzzParsePath -fuzztime $(FUZZTIME)
	go test ./pipeline/redact -run '^$$' -fuzz FuzzEvent -fuzztime $(FUZZTIME)

clean:
	rm -rf bin dist $(JS:=/node_modules) .venv
