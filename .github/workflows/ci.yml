name: CI

on:
  push:
    branches: [main]
  pull_request:
  # A vulnerability can be found in code that has not changed.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  # The end-to-end tests, the virtual machines and the fault campaign need Debian 12 and root. .ci/run has them too.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # make api needs the last release
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: make lint api
      - run: make test
      - run: make model
      - run: make demo

  vulnerabilities:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: stable # with its latest fixes
      - run: make vuln
