version: "2"

run:
  build-tags: [dist, examples, breakages, interop]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - gocritic
    - importas
    - lll
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    errcheck:
      # Closing what was only read, or removing scratch files, has no useful failure.
      exclude-functions:
        - (io.Closer).Close
        - (io.ReadCloser).Close
        - (*go.mongodb.org/mongo-driver/v2/mongo.ChangeStream).Close
        - (*go.mongodb.org/mongo-driver/v2/mongo.Cursor).Close
        - os.RemoveAll
    exhaustive:
      default-signifies-exhaustive: true
    importas:
      alias:
        - { pkg: 'tailrace/internal/conn/(\w+)', alias: "${1}conn" }
    lll:
      line-length: 120
      tab-width: 4
    revive:
      enable-default-rules: true
      rules:
        - name: exported
          arguments: [disable-checks-on-methods]
    # The layers in docs/architecture.md.
    depguard:
      rules:
        source:
          files: ["${base-path}/source/**", "!$test"]
          deny: [{ pkg: tailrace/pipeline }, { pkg: tailrace/sink }, { pkg: tailrace/checkpoint }, { pkg: tailrace/consumer }]
        pipeline:
          files: ["${base-path}/pipeline/**", "!$test"]
          deny:
            - { pkg: go.mongodb.org/mongo-driver/v2/mongo }
            - { pkg: github.com/nats-io }
            - { pkg: github.com/twmb }
            - { pkg: tailrace/source }
            - { pkg: tailrace/internal/conn }
            - { pkg: tailrace/consumer }
            - { pkg: tailrace/sink/ }
            - { pkg: tailrace/checkpoint/ }
        sink:
          files: ["${base-path}/sink/**"]
          deny: [{ pkg: tailrace/source }, { pkg: tailrace/pipeline }, { pkg: tailrace/checkpoint }, { pkg: tailrace/consumer }]
        checkpoint:
          files: ["${base-path}/checkpoint/**"]
          deny: [{ pkg: tailrace/source }, { pkg: tailrace/pipeline }, { pkg: tailrace/sink }, { pkg: tailrace/consumer }]
        consumer:
          files: ["${base-path}/consumer/**", "${base-path}/internal/{trigger,realtime,message,read,queue}/**"]
          deny: [{ pkg: tailrace/source }, { pkg: tailrace/pipeline }, { pkg: tailrace/checkpoint }, { pkg: tailrace/sink }]
        leaves:
          files: ["${base-path}/internal/{event,rules,extjson,rawbson,seal,wire,conn,preflight,fault,query,retry,textfile,avrobson}/**"]
          deny:
            - { pkg: tailrace/source }
            - { pkg: tailrace/pipeline }
            - { pkg: tailrace/sink }
            - { pkg: tailrace/checkpoint }
            - { pkg: tailrace/consumer }

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
