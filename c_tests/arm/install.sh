#!/usr/bin/env bash
# Installs what `make test-arm` needs on an x86-64 Debian 12: a cross compiler, qemu and llvm-mca,
# and in the folder $1 a Rust that knows the Arm targets, and Arm's Python with MXNet's frontend.
set -euo pipefail
mkdir -p "$1" && cd "$1"

if ! type aarch64-linux-gnu-gcc qemu-aarch64 llvm-mca-19 >/dev/null 2>&1; then
    as_root=$([[ $EUID == 0 ]] || echo sudo)
    $as_root apt-get update -qq
    $as_root apt-get install -qq --yes --no-install-recommends \
        gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user llvm-19 >/dev/null
fi

if [[ ! -x rust/bin/cargo ]]; then
    micromamba create --quiet --yes --prefix "$PWD/rust" --channel conda-forge \
        {rust,rust-std-aarch64-unknown-linux-gnu,rust-std-aarch64-apple-darwin}=1.94.0
fi

# This apt has a state of its own, so the machine does not gain an architecture.
if [[ ! -x root/usr/bin/python3.11 ]]; then
    mkdir -p apt/{lists,archives}/partial && touch apt/status
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root
        -o Dir::State="$PWD/apt" -o Dir::State::status="$PWD/apt/status" -o Dir::Cache="$PWD/apt")
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends python3.11 libstdc++6
    for package in apt/archives/*.deb; do dpkg -x "$package" root; done
fi

if [[ ! -d packages/mxnet ]]; then
    python3 -m pip install --quiet --disable-pip-version-check --target packages --only-binary :all: \
        --platform manylinux2014_aarch64 --python-version 3.11 mxnet==1.9.1 numpy==1.23.5
fi
