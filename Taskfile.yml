# Arguments after -- go to the command, as in: task up -- --projectors 2
version: "3"

tasks:
  up:
    desc: Run the whole pipeline on this machine, until Ctrl-C
    cmd: go run ./cmd/freshet up {{.CLI_ARGS}}

  test:
    desc: Run the tests, on real PostgreSQL, Kafka and Debezium
    cmds:
      # The slowest package starts first.
      - go test -timeout 40m ./test/e2e ./... {{.CLI_ARGS}}
      - go test -C bench ./... {{.CLI_ARGS}}

  test:jaeger:
    desc: Check a trace in a real Jaeger, which takes minutes to build once
    cmd: go test ./test/e2e -run Jaeger -timeout 30m -jaeger

  chaos:
    desc: Run the slow fault tests and a seeded schedule of faults
    cmds:
      - go test ./test/e2e -v -count=1 -timeout 2h -parallel 2 -chaos {{.CLI_ARGS}}
      - go test ./test/ownservers -v -count=1 -timeout 30m -chaos

  fuzz:
    desc: Fuzz the parsers of envelopes, tokens and cursors
    cmds:
      - for: [./projector/internal/plan, ./connect/event, ./queryapi/internal/httpapi]
        cmd: go test {{.ITEM}} -run '^$' -fuzz . -fuzztime 15s

  schemathesis:
    desc: Send both APIs of a new stack requests made from their OpenAPI files; needs Python 3
    vars:
      WORK: {sh: mktemp -d}
    env:
      FRESHET_DIR: "{{.WORK}}/stack"
      SCHEMATHESIS_HOOKS: "{{.ROOT_DIR}}/.ci/schemathesis_hooks.py"
      PYTHONDONTWRITEBYTECODE: 1
    cmds:
      - defer: go run ./cmd/freshet down && rm -r {{.WORK}}
      - python3 -m venv {{.WORK}}/venv && {{.WORK}}/venv/bin/pip install --quiet schemathesis==4.32.5
      - go run ./cmd/freshet up --detach --free-ports && go run ./cmd/freshet load
      - for: [queryUrl, commandUrl]
        cmd: >-
          cd {{.WORK}} && url=$(python3 -c 'import json; print(json.load(open("stack/stack.json"))["{{.ITEM}}"])') &&
          venv/bin/schemathesis run "$url/openapi.json" {{.CLI_ARGS}}

  vuln:
    desc: Look for known vulnerabilities in the code that the programs call; needs vuln.go.dev
    cmd: go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 ./...

  package:
    desc: Build the four programs for this platform into an archive in DIST, with checksums
    vars:
      DIST: '{{.DIST | default "dist"}}'
      WORK: {sh: mktemp -d}
    cmds:
      - defer: rm -r {{.WORK}}
      - go build -buildvcs=true -trimpath -ldflags=-s -o {{.WORK}}/bin/ ./commandsvc ./projector ./queryapi ./cmd/freshet
      - |
        read -r _ version _ <<< "$({{.WORK}}/bin/freshet version)"
        name="freshet_${version}_{{OS}}_{{ARCH}}"
        mkdir -p "{{.DIST}}" && cd "{{.DIST}}"
        mv {{.WORK}}/bin "{{.WORK}}/$name"
        (cd "{{.WORK}}/$name" && sha256sum commandsvc freshet projector queryapi > SHA256SUMS)
        tar -czf "$name.tar.gz" --owner=0 --group=0 -C {{.WORK}} "$name"
        sha256sum "$name.tar.gz" | tee "$name.tar.gz.sha256"

  test:install:
    desc: Run a stack from the archive, and one from go install in a clone of the last commit
    cmd: go test ./cmd/freshet -run Installed -v -count=1 -timeout 30m -install

  lint:
    desc: Vet and lint both modules, and check compose.yaml
    cmds:
      - for: [., bench]
        cmd: cd {{.ITEM}} && go vet ./... && golangci-lint run
      - go vet ./cmd/freshet/scaffold/_helpdesk/*/ && golangci-lint run ./cmd/freshet/scaffold/_helpdesk/*/
      - docker-compose config --quiet

  bench:
    desc: Measure Freshet beside its rivals; run nothing else meanwhile
    cmd: go run -C bench . {{.CLI_ARGS}}

  bench:sql:
    desc: Measure SQL projections beside their rivals; run nothing else meanwhile
    cmd: go run -C bench . --measures sql {{.CLI_ARGS}}
