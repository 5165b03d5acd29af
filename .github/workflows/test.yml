name: test

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.5.1", "2.13.0", "2.16.0"]
        include:
          - torch: "2.5.1"
            pins: torchao==0.9.0 transformers==4.49.0
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.11"
      - name: Allow the network namespace that act runs in
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # The runner's image has conda, which fetches act and actionlint as micromamba does.
      - if: matrix.torch == '2.13.0'
        run: make test CONDA_TOOL="$CONDA/bin/conda"
      # torch's type annotations differ between releases, so mypy runs on the pinned one alone.
      - if: matrix.torch != '2.13.0'
        run: make pytest TORCH="torch==$VERSION" EXTRAS=test PINS="$PINS" CONDA_TOOL="$CONDA/bin/conda"
        env:
          VERSION: ${{ matrix.torch }}
          PINS: ${{ matrix.pins }}
