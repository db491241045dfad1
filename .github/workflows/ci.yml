name: CI
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
jobs:
  check:
    runs-on: ubuntu-latest
    # As root in Debian, since .ci/run installs packages; with the right to make the tests' network namespaces.
    container: {image: "python:3.14-bookworm", options: --cap-add SYS_ADMIN --cap-add NET_ADMIN --security-opt apparmor=unconfined}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with: {micromamba-binary-path: /usr/local/bin/micromamba, init-shell: none}
      - run: .ci/run
