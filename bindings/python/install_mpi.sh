#!/usr/bin/env bash
# Installs Debian's Open MPI, MPICH and `ip` where they are missing. Without root or apt it only says
# what to do, and the tests that need them are skipped.
set -euo pipefail

missing=()
command -v mpirun.openmpi >/dev/null || missing+=(openmpi-bin)
command -v mpirun.mpich >/dev/null || missing+=(mpich)
command -v ip >/dev/null || missing+=(iproute2)
if [[ ${#missing[@]} -eq 0 ]]; then
    exit 0
fi

if [[ $EUID -ne 0 ]] || ! command -v apt-get >/dev/null; then
    echo "Some distributed tests will be skipped. To run them, on Debian or Ubuntu:" >&2
    echo "    sudo apt-get install ${missing[*]}" >&2
    exit 0
fi

echo "Installing ${missing[*]}"
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}" >/dev/null
