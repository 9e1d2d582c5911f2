name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.command }}
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        command:
          - .ci/run
          - make test-packaging
          - scripts/install-system-packages clang && make test-packaging CXX=clang++
          - make test-sanitizers SANITIZE=thread
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      # The checkout belongs to the runner's user, and pip clones it.
      - run: git config --global --add safe.directory '*'
      - run: ${{ matrix.command }}
