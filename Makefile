VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# The race detector needs a C compiler. RACE= turns it off.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
DURATION ?= 0

.PHONY: build demo test lint bench fuzz servers clean

build: ## bin/tailrace, statically linked
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o bin/tailrace ./cmd/tailrace

demo: build ## everything running until Ctrl-C, or for DURATION=10s
	@CGO_ENABLED=0 go build -trimpath -o bin/demo ./examples/demo
	@bin/demo -duration $(DURATION)

servers:
	@go run ./internal/testenv/install

test: servers ## every test, on real servers
	go test $(RACE) -count=1 -parallel 4 -timeout 30m ./...

lint:
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	go vet ./...
	golangci-lint run

bench: build servers ## BENCH='-rounds 1' passes flags on
	go run ./bench $(BENCH)

FUZZTIME ?= 30s
fuzz:
	go test ./internal/extjson -run '^$$' -fuzz FuzzAppendDocument -fuzztime $(FUZZTIME)
	go test ./internal/rules -run '^$$' -fuzz FuzzParsePath -fuzztime $(FUZZTIME)
	go test ./pipeline/redact -run '^$$' -fuzz FuzzEvent -fuzztime $(FUZZTIME)

clean:
	rm -rf bin
