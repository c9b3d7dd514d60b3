# Go must be there. .ci/install gets the other tools that a target needs, or names them.
# Servers are fetched on first use into $CHSINK_CACHE, by default the user's cache folder.

# The race detector needs a C compiler; "make test RACE=" runs without it.
RACE ?= -race
FUZZTIME ?= 30s
BROKER ?= kafka rocketmq nats
SEED ?= 1
RUNS ?= 3
ROUNDS ?= 6
ENGINES ?= 23.10,24.5,24.8,25.8,26.3,26.11
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist
# The packages are tested only on Linux.
PACKAGE_TOOLS = $(if $(filter Linux,$(shell uname)),packagers systemd)
# The commit of the last release.
RELEASE := d9ddef5
LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
# The module that depends on the OpenTelemetry Collector. Tests build its commands without cgo, so
# everything else in it goes without too, and shares their compiled packages.
COLLECTOR := internal/dev/collector
# Only the benchmark needs cmd/otelcol, whose dependencies take longer to compile than all the rest.
COLLECTOR_LINTED := ./cmd/oracle ./fuzz ./sample

.PHONY: build dist demo test lint fuzz chaos mirror simulate versions brokers upgrade bench go

build: go
	CGO_ENABLED=0 go build -trimpath -o bin/sink ./cmd/sink

# An archive for each platform, and for Linux a .deb and an .rpm of the same binary.
dist: go
	@.ci/install $(if $(filter linux/%,$(PLATFORMS)),packagers)
	@set -e; mkdir -p "$(DIST)"; made=; for platform in $(PLATFORMS); do \
		name=chsink-$(VERSION)-$$(echo $$platform | tr / -); dir="$(DIST)/$$name"; rm -rf "$$dir"; \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} \
			go build -trimpath -ldflags "-s -w -X chsink/internal/version.stamp=$(VERSION)" -o "$$dir/sink" ./cmd/sink; \
		cp -RL README.md configs deploy docs "$$dir"; \
		tar -C "$(DIST)" -czf "$$dir.tar.gz" "$$name"; made="$$made $$name.tar.gz"; \
		if [ $${platform%/*} = linux ]; then \
			deploy/packages/build "$$dir/sink" "$(VERSION)" $${platform#*/} "$$dir"; made="$$made $$name.deb $$name.rpm"; \
		fi; \
		rm -r "$$dir"; \
	done; \
	cd "$(DIST)"; $$(command -v sha256sum || echo shasum -a 256) $$made > SHA256SUMS; cat SHA256SUMS

# "make demo KEEP=1" keeps it running.
demo: go
	@.ci/install clickhouse
	@CGO_ENABLED=0 go run ./internal/dev/demo $(if $(KEEP),-keep)

test: go
	@.ci/install clickhouse python brokers prometheus browser kerberos postgres helm $(PACKAGE_TOOLS) $(if $(RACE),compiler)
	CHSINK_TEST_CHROMIUM="$$(.ci/install --browser)" go test $(RACE) -count=1 -p 2 -parallel 4 -timeout 50m ./...
	CGO_ENABLED=0 go test -C $(COLLECTOR) -count=1 ./fuzz
	go test -count=1 -v -run '^TestSimulation$$' ./pipeline -faults 10000

# "make chaos BROKER=nats" chooses a broker, and FAULTS= the number of faults in each run.
CHAOS = go test -count=1 -timeout 3h -v ./internal/e2e -nodes -seed $(SEED)
chaos: go
	@test -n "$(BROKER)" -a -z "$(filter-out kafka rocketmq nats,$(BROKER))" || { echo "BROKER must be kafka, rocketmq or nats." >&2; exit 1; }
	@.ci/install clickhouse brokers
	$(if $(filter kafka,$(BROKER)),$(CHAOS) -run '^TestChaos$$' -faults $(or $(FAULTS),160))
	$(if $(filter kafka,$(BROKER)),$(CHAOS) -run '^TestChaos$$' -faults $(or $(FAULTS),160) -shards 2)
	$(if $(filter rocketmq,$(BROKER)),$(CHAOS) -run '^TestChaosOnRocketMQ$$' -faults $(or $(FAULTS),200))
	$(if $(filter nats,$(BROKER)),$(CHAOS) -run '^TestChaosOnNATS$$' -faults $(or $(FAULTS),200))

# "make mirror RUNS=20" is longer. Each database gets RUNS runs, with a seed each. Each of their ROUNDS changes every table and kills a sink.
mirror: go
	@.ci/install clickhouse brokers postgres mariadb
	go test -count=1 -parallel 1 -timeout 3h -v -run '^TestMirror$$' ./internal/e2e -upstreams postgres,mariadb -sinks 2 -runs $(RUNS) -rounds $(ROUNDS) -seed $(SEED)

simulate: go
	go test -count=1 -timeout 3h -v -run '^TestSimulation$$' ./pipeline -faults $(or $(SIMULATED),1000000) -seed $(SEED)
	go test -count=1 -timeout 1h -v -run '^TestSimulationCatches' ./internal/dev/simulation -mutate

# "make versions ENGINES=25.8,26.3" chooses the versions of ClickHouse. Those before 24.8 have few tests.
# 25.8 also runs replicated tables on ZooKeeper, which needs the same Java tools as the brokers.
versions: go
	@.ci/install python brokers
	go test -count=1 -parallel 4 -timeout 1h -v -run '^TestVersions$$' ./internal/e2e -versions $(ENGINES)

# Deployments that take too long for "make test": several Kafka nodes, and RocketMQ's versions, proxy and slaves.
brokers: go
	@.ci/install clickhouse brokers
	go test -tags brokers -count=1 -parallel 1 -timeout 1h -v -run '^TestDeployed' ./internal/e2e

upgrade: go
	@.ci/install git clickhouse brokers
	@git cat-file -e '$(RELEASE)^{commit}' || { echo "The history lacks commit $(RELEASE): run git fetch --unshallow." >&2; exit 1; }
	@set -e; dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; \
		git archive $(RELEASE) | tar -x -C "$$dir"; \
		CGO_ENABLED=0 go build -C "$$dir" -pgo=off -o sink ./cmd/sink; \
		go test -tags upgrade -count=1 -parallel 4 -timeout 25m -v -run '^TestUpgrade' ./internal/e2e -released "$$dir/sink"

# "make bench ARGS='-only cost -sinker PATH'" chooses sections and adds a contender.
bench: go
	@.ci/install clickhouse brokers
	CGO_ENABLED=0 go run -trimpath ./internal/dev/bench $(ARGS)

lint: go
	@test -z "$$(gofmt -l .)" || { echo "gofmt would change:"; gofmt -l .; exit 1; }
	go vet -tags upgrade,brokers ./...
	go run $(LINT) run --build-tags upgrade,brokers ./...
	CGO_ENABLED=0 go vet -C $(COLLECTOR) $(COLLECTOR_LINTED)
	go run -C $(COLLECTOR) -exec 'env CGO_ENABLED=0' $(LINT) run $(COLLECTOR_LINTED)

fuzz: go
	@set -e; for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done
	CGO_ENABLED=0 go test -C $(COLLECTOR) -run '^$$' -fuzz '^FuzzProto$$' -fuzztime $(FUZZTIME) -fuzzminimizetime 10x ./fuzz
	CGO_ENABLED=0 go test -C $(COLLECTOR) -run '^$$' -fuzz '^FuzzJSON$$' -fuzztime $(FUZZTIME) -fuzzminimizetime 10x ./fuzz

go:
	@command -v go >/dev/null || { echo "go is not on PATH: install Go 1.26 or later." >&2; exit 1; }
