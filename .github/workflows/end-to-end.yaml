name: End to end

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
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      HOLDFAST_STAGE: kind
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - uses: helm/kind-action@v1
        with:
          version: v0.30.0
          install_only: true
      - name: Install the tools
        run: |
          echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
          rustup toolchain install 1.100 --profile minimal
          rustup override set 1.100
          sudo apt-get update
          sudo apt-get install --yes busybox-static
          PATH=$RUNNER_TEMP/bin:$PATH tests/tools/install redis clients images monitoring
      - run: cargo build --locked
      - run: tests/tools/stage up
      - name: Run the tests that power off no node
        run: >-
          tests/tools/stage run cargo test --locked --test cluster --
          --test-threads 200 --skip faults:: --skip local:: --skip long::
      - name: Show the operator's logs
        if: failure()
        run: >-
          tests/tools/stage run kubectl --namespace holdfast
          logs --selector app.kubernetes.io/instance=holdfast --prefix --tail 500
      - if: always()
        run: tests/tools/stage down
