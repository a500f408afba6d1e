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
  nox:
    name: ${{ matrix.session }} (${{ matrix.os || 'Linux' }}, Python ${{ matrix.python || '3.11' }})
    runs-on: ${{ matrix.os || 'ubuntu-24.04' }}
    timeout-minutes: 25
    strategy:
      fail-fast: false
      matrix:
        include:
          - { session: lint }
          - { session: generate -- --check }
          - { session: tests, python: "3.11" }
          - { session: tests -- --asyncio-runner=anyio, python: "3.12" }
          - { session: tests -- --asyncio-runner=eager, python: "3.13" }
          - { session: tests -- --asyncio-runner=uvloop, python: "3.14" }
          - { session: lowest }
          - { session: windows, os: windows-latest, python: "3.12" }
          - { session: tests, os: windows-latest, python: "3.12" }
          - { session: tests, os: macos-latest, python: "3.12" }
          - { session: programs, python: "3.14" }
          - { session: integrations }
          - { session: agents, node: true }
          - { session: interop, node: true }
          - { session: history, node: true }
          - { session: package }
          - { session: cluster, apt: haproxy nginx postgresql }
          - { session: stress -- --quick }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python || '3.11' }}
          cache: pip
      - if: matrix.node
        uses: actions/setup-node@v4
        with:
          node-version: 22
      - if: matrix.session == 'interop' || matrix.session == 'agents'
        name: Allow the empty network namespaces that third-party programs run in
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - if: matrix.apt
        run: sudo apt-get update && sudo apt-get install --yes ${{ matrix.apt }}
      - run: python -m pip install nox==2026.12.24
      - run: nox -s ${{ matrix.session }}
        env:
          CHROMIUM: google-chrome
          PYTHONUTF8: "1"
