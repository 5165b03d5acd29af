# This repository's own Action, on the demo's models and on each kind of runner.
name: demo

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  merge_group:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  demo:
    name: demo (${{ matrix.name }})
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: linux, runner: ubuntu-latest }
          - { name: linux-arm, runner: ubuntu-24.04-arm }
          - { name: macos, runner: macos-latest }
          - { name: windows, runner: windows-latest }
          - { name: container, runner: ubuntu-latest, image: "python:3.11-bookworm" }
    runs-on: ${{ matrix.runner }}
    # Without an image, the job runs on the runner itself.
    container: ${{ matrix.image }} # zizmor: ignore[unpinned-images]
    timeout-minutes: 20
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        if: ${{ !matrix.image }}
        with:
          python-version: "3.11"
      # act and actionlint do not know the `$/` form.
      - uses: ./ # zizmor: ignore[self-repository]
        with:
          name: demo-${{ matrix.name }}
          comment: ${{ matrix.name == 'linux' && 'always' || 'on-change' }}
          # Files, not modules: `nsreport.demo.models` would be the installed head's for both commits.
          baseline: nsreport/demo/models.py:float_model
          candidate: nsreport/demo/models.py:int8_model
          inputs: nsreport/demo/models.py:batches
          logits: true
