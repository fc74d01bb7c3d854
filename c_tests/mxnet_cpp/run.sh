#!/usr/bin/env bash
# Builds and runs keep_best.cc with the header-only package of the MXNet clone $1, on the library $2.
# $3 is the original wheel's folder, for its dmlc headers. $4 is the folder to work in.
set -euo pipefail
upstream=${1/#\~/$HOME} library=$2 original=$3 work=$4
here=$(cd "$(dirname "$0")" && pwd)

if [[ ! -f $upstream/cpp-package/scripts/OpWrapperGenerator.py ]]; then
    echo "UPSTREAM='$upstream' has no cpp-package: give a clone of apache/mxnet at 1.9.1." >&2
    exit 2
fi

# The generator writes beside itself, so it runs in a copy.
mkdir -p "$work"
rm -rf "$work/include" "$work/scripts"
cp -RL "$upstream/cpp-package/include" "$upstream/cpp-package/scripts" "$work"
cd "$work"
rm -f include/mxnet-cpp/op.h
(cd scripts && "${PYTHON:-python3}" OpWrapperGenerator.py "$library")

# Our headers come before the wheel's, so the package is compiled against our C API.
${CXX:-c++} -std=c++14 -pthread -I "$here/../../include" -isystem include \
    -isystem "$original/include" -Wall -Wextra -Werror "$here/keep_best.cc" "$library" -o keep_best
ln -sf "$library" libmxnet.so
LD_LIBRARY_PATH=$PWD ./keep_best
