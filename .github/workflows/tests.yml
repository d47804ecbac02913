name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, macos-15-intel, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13" # the newest for which Numba has a build on Intel Macs
      # The README's commands, in each system's own shell.
      - run: pip3 install -q --target .uv uv; ./.uv/bin/uv run workbench doctor
      - run: ./.uv/bin/uv run pytest
