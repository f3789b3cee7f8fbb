# make help lists the targets.

MODULE := github.com/nodeboot/nodeboot
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nodeboot

# The last tag with the commits since, or 0.0.0 with the count of all commits.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null | sed -e 's/^v//' -e 's/-\([0-9]*\)-g/+\1.g/' -e 's/-dirty/+dirty/' -e 's/\(+.*\)+/\1./' | grep . \
	|| { git rev-parse -q --verify HEAD >/dev/null 2>&1 && echo "0.0.0+$$(git rev-list --count HEAD).g$$(git rev-parse --short=7 HEAD)"; } \
	|| echo 0.0.0)
# gRPC's tracing page would keep the linker from dropping unused methods, which are 36 MB of nodebootctl.
TAGS := grpcnotrace
BUILD := go build -buildvcs=false -tags $(TAGS) -ldflags '-s -w -X $(MODULE)/internal/shared/version.release=$(VERSION)'

# Every target compiles as a release does, so that all of them share one build of each package.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath $(filter-out -trimpath,$(shell go env GOFLAGS))

# The race detector needs a C compiler.
RACE := $(shell command -v "$$(go env CC)" >/dev/null && echo -race)

# Tools are pinned here, and stay out of go.mod.
GOLANGCI_LINT := $(CACHE)/tools/golangci-lint@v2.15.0/golangci-lint
APIDIFF := $(CACHE)/tools/apidiff@v0.0.0-20261121134650-e1094eeca1b5/apidiff
ACTIONLINT := $(CACHE)/tools/actionlint@v1.7.12/actionlint
GOVULNCHECK := $(CACHE)/tools/govulncheck@v1.10.0/govulncheck
NFPM := $(CACHE)/tools/nfpm@v2.48.0/nfpm

# The last release. make api and make bench compare with it.
RELEASE := 3782181
RELEASE_DIR := $(CACHE)/release-$(RELEASE)

PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
DIST ?= dist
RUNS ?= 5x
SEED ?= 1
HISTORIES ?= 1000
COMMANDS := $(notdir $(wildcard cmd/*))
# Packages and man pages carry the time of the last commit, so that two builds of it are the same.
export SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 0)

# The end-to-end tests get namespaces of their own: no route out, and no process or mount left behind.
IN_LAB := NODEBOOT_LAB=$(CACHE)/lab go test -count=1 -exec 'unshare --net --mount --pid --fork --kill-child --mount-proc'

.PHONY: help build demo test model cover lint api vuln bench faults docs clean share package image install lab e2e vm

help: ## list the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 10

build: ## write the static binaries to bin/
	$(BUILD) -o bin/ ./cmd/...

demo: build ## boot two nodes against servers on loopback
	@go run ./internal/testing/demo bin/nodeboot

test: ## run all tests that need no root
	$(if $(RACE),CGO_ENABLED=1) go test $(RACE) -parallel 6 ./...

model: ## check the seven rules in random histories. HISTORIES=N for more, SEED=N for others
	GOGC=400 go test -count=1 -timeout 0 ./agent/internal/model -histories $(HISTORIES) -seed $(SEED)

# The tests pass GOCOVERDIR on to the processes that they start.
cover: ## measure what make test covers, child processes included, and write bin/cover.html
	mkdir -p bin
	go test -count=1 -parallel 6 -coverprofile bin/cover.out \
		-coverpkg "$$(go list ./... | grep -v -e /internal/testing/ -e /e2e | paste -sd,)" ./... | sed 's/\tcoverage:.*//' | tee bin/cover.log
	@! grep -q FAIL bin/cover.log
	go tool cover -html bin/cover.out -o bin/cover.html
	@go tool cover -func bin/cover.out | tail -n 1 | tr -s '\t' ' '

lint: $(GOLANGCI_LINT) $(ACTIONLINT) ## gofmt, go vet, golangci-lint and actionlint
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "not formatted: $$unformatted"; exit 1; }
	go vet -tags e2e,vm,faults ./...
	$(GOLANGCI_LINT) run
	$(ACTIONLINT)

api: $(APIDIFF) $(RELEASE_DIR)/go.mod ## fail if a public package would break a program written for the last release
	mkdir -p bin
	cd $(RELEASE_DIR) && $(APIDIFF) -m -w $(CURDIR)/bin/release.api $(MODULE) 2>/dev/null
	$(APIDIFF) -m -incompatible bin/release.api $(MODULE) >bin/api.diff 2>/dev/null
	@! grep . bin/api.diff

vuln: $(GOVULNCHECK) ## look for known vulnerabilities; needs the network
	$(GOVULNCHECK) ./...

bench: build $(RELEASE_DIR)/bin/nodeboot ## measure whole processes; as root, also beside cloud-init and MinIO
	NODEBOOT_RELEASE=$(RELEASE_DIR)/bin/nodeboot go test -run '^$$' -bench . -benchtime $(RUNS) -timeout 1h ./bench
	go test -run '^$$' -bench . ./internal/shared/redact ./agent/internal/loader
	@[ "$$(id -u)" = 0 ] || { echo "The benchmarks in a real node need root."; exit 1; }
	$(MAKE) lab
	$(IN_LAB) -tags e2e -run '^$$' -bench . -benchtime $(RUNS) -timeout 1h ./e2e

# Fuzzers run for a count: at the end of a duration, go test may report its own deadline as a failure.
faults: ## the fault campaign and the fuzzers; needs root. FAULTS=-short for a part, SEED=N for other kills
	go test -count=1 -exec 'unshare --mount' -tags faults -run '^TestFault' -timeout 1h -v $(FAULTS) ./cmd/nodeboot -seed $(SEED)
	set -e; for target in agent/config:UserData agent/config:Config internal/node/archive:Unpack internal/node/pcluster:Flags \
		internal/shared/signature:Signature; do \
		go test -run '^$$' -fuzz "Fuzz$${target#*:}$$" -fuzztime $(if $(FAULTS),3000x,60000x) -fuzzminimizetime 50x ./$${target%:*}; \
	done

docs: ## rewrite the tables in docs/ and the golden files, from the code
	go test ./docs ./agent/config -update
	go test ./agent/internal/steps -run NeverChange -update

clean: ## remove what was built
	rm -rf bin dist

# What is installed beside the binaries, laid out as under /usr/share.
share:
	rm -rf bin/share
	mkdir -p bin/share/man/man1 bin/share/nodeboot bin/share/bash-completion/completions bin/share/zsh/site-functions bin/share/fish/vendor_completions.d
	$(BUILD) -tags man,$(TAGS) -o bin/tools/ ./cmd/...
	set -e; for c in $(COMMANDS); do \
		bin/tools/$$c man bin/share/man/man1; \
		bin/tools/$$c completion bash >bin/share/bash-completion/completions/$$c; \
		bin/tools/$$c completion zsh >bin/share/zsh/site-functions/_$$c; \
		bin/tools/$$c completion fish >bin/share/fish/vendor_completions.d/$$c.fish; \
	done
	gzip -9n bin/share/man/man1/*.1
	bin/tools/nodeboot schema >bin/share/nodeboot/config.schema.json
	cp packaging/pcluster/custom_action_executor.py packaging/cloud_init_handler.py bin/share/nodeboot/
	install -D -t bin/share/nodebootctl packaging/cloud-pipeline/nodeup.py
	chmod -R u=rwX,go=rX bin/share

package: share $(NFPM) ## write deb and rpm packages with their checksums to dist/
	rm -rf $(DIST) && mkdir -p $(DIST)
	set -e; for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch $(BUILD) -o bin/$$arch/ ./cmd/...; \
		for spec in nfpm*.yaml; do for format in deb rpm; do \
			ARCH=$$arch VERSION=$(VERSION) $(NFPM) package --config $$spec --packager $$format --target $(DIST)/; \
		done; done; \
	done
	cd $(DIST) && sha256sum *.deb *.rpm >SHA256SUMS

image: ## write the controller's image to dist/ as an OCI archive; needs no daemon
	mkdir -p $(DIST)
	set -e; for arch in $(ARCHES); do GOOS=linux GOARCH=$$arch $(BUILD) -o bin/$$arch/ ./cmd/nodebootctl; done
	go run ./packaging/oci $(DIST)/nodebootctl.oci.tar $(VERSION) $(foreach arch,$(ARCHES),$(arch)=bin/$(arch)/nodebootctl)

install: build share ## install under $(DESTDIR)$(PREFIX), and enable nothing
	install -D -m 755 -t $(DESTDIR)$(PREFIX)/bin $(addprefix bin/,$(COMMANDS))
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/systemd/system systemd/units/*
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/lib/systemd/system-preset systemd/*.preset
	set -e; for unit in nodeadm-run cloud-init-local; do \
		install -D -m 644 systemd/dropins/$$unit.conf $(DESTDIR)$(PREFIX)/lib/systemd/system/$$unit.service.d/nodeboot.conf; \
	done
	cd $(DESTDIR)$(PREFIX)/lib/systemd/system && \
		sed -i 's,/usr/\(bin\|share\)/nodeboot,$(PREFIX)/\1/nodeboot,' nodeboot*.service */nodeboot.conf
	cd bin && find share -type f -exec install -D -m 644 {} $(abspath $(DESTDIR)$(PREFIX))/{} \;
	install -D -m 644 packaging/logrotate $(DESTDIR)/etc/logrotate.d/nodeboot
	install -d $(DESTDIR)/etc/nodeboot/config.d

lab:
	e2e/setup.sh $(CACHE)/lab
	$(MAKE) package image ARCHES=$$(go env GOARCH) DIST=bin/lab

e2e: lab ## boot real nodes with the built deb; needs root
	$(IN_LAB) -tags e2e -timeout 25m -parallel 3 $(TESTFLAGS) ./e2e

vm: lab ## boot virtual machines, and cut their power; needs root. VM=-short for three boots, SEED=N for other cuts
	$(IN_LAB) -tags e2e,vm -run '^TestVM' -timeout 2h -parallel 2 -v $(VM) ./e2e -seed $(SEED)

$(RELEASE_DIR)/go.mod:
	rm -rf $(@D) $(@D).new && mkdir -p $(@D).new
	git archive --output $(@D).new/source.tar $(RELEASE)
	tar -C $(@D).new -xf $(@D).new/source.tar && mv $(@D).new $(@D)

$(RELEASE_DIR)/bin/nodeboot: $(RELEASE_DIR)/go.mod
	$(MAKE) -C $(RELEASE_DIR) build VERSION=0.0.0+g$(RELEASE)

$(APIDIFF):
	GOBIN=$(@D) go install golang.org/x/exp/cmd/$(notdir $(@D))

$(ACTIONLINT):
	GOBIN=$(@D) go install github.com/rhysd/actionlint/cmd/$(notdir $(@D))

$(GOVULNCHECK):
	GOBIN=$(@D) go install golang.org/x/vuln/cmd/$(notdir $(@D))

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/$(notdir $(@D))

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/$(notdir $(@D))
