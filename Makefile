# make help lists the targets.

MODULE := github.com/nodeboot/nodeboot
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nodeboot

# The last tag with the commits since, or 0.0.0 with the count of all commits.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null | sed -e 's/^v//' -e 's/-\([0-9]*\)-g/+\1.g/' -e 's/-dirty/+dirty/' -e 's/\(+.*\)+/\1./' | grep . \
	|| { git rev-parse -q --verify HEAD >/dev/null 2>&1 && echo "0.0.0+$$(git rev-list --count HEAD).g$$(git rev-parse --short=7 HEAD)"; } \
	|| echo 0.0.0)
BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags '-s -w -X $(MODULE)/internal/version.release=$(VERSION)'

# The race detector needs a C compiler.
RACE := $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v "$$(go env CC)" >/dev/null && echo -race)

# Tools are pinned here, and stay out of go.mod.
GOLANGCI_LINT := $(CACHE)/tools/golangci-lint@v2.15.0/golangci-lint

.PHONY: help build demo test lint bench docs clean

help: ## list the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1\t\2/p' Makefile | expand -t 10

build: ## write the static binaries to bin/
	$(BUILD) -o bin/ ./cmd/...

demo: build ## boot two nodes against servers on loopback
	@CGO_ENABLED=0 go run -trimpath ./internal/demo bin/nodeboot

test: ## run all tests that need no root
	go test $(RACE) -parallel 6 ./...

lint: $(GOLANGCI_LINT) ## gofmt, go vet and golangci-lint
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "not formatted: $$unformatted"; exit 1; }
	go vet -tags e2e,faults ./...
	$(GOLANGCI_LINT) run

bench: build ## measure whole processes; needs GNU time and curl
	go test -run '^$$' -bench . -benchtime 21x ./bench

docs: ## rewrite the tables in docs/ that come from the code
	go test ./docs -update

clean: ## remove what was built
	rm -rf bin dist

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/$(notdir $(@D))
