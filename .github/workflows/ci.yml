name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          # Lint, types and every test, with no containers.
          - run: PYTEST_ADDOPTS=--infra=local .ci/run
          # Compose, and the integration tests through testcontainers, on the official images.
          - run: scripts/test-containers
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # the upgrade test runs an earlier release
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: ${{ matrix.run }}
