#!/usr/bin/env bash
# Makes the aarch64 wheel, and tests it under qemu. $1 is the folder of install.sh, $2 has the wheel's
# tools, $3 is a Python that runs remx natively, and $4 may be a folder of checkpoints to serve.
set -euo pipefail
arm=$(realpath "$1") tools=$(realpath "$2") native_python=$3 models=${4:-}
target=aarch64-unknown-linux-gnu
built=$arm/target/$target/release
export PATH=$arm/rust/bin:$tools/bin:$PATH CARGO_TARGET_DIR=$arm/target QEMU_LD_PREFIX=$arm/root
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64
unset REMX_PREBUILT_LIBRARY

rm -rf "$arm/wheel" "$arm/installed"
python -m zipfile --extract "$(packaging/make_wheel.sh "$tools" "$arm/wheel" aarch64)" "$arm/installed"
python bindings/python/benchmarks/arm_peak.py "$built/libmxnet.so"
aarch64-linux-gnu-gcc -std=c11 -D_XOPEN_SOURCE=700 -DTIME_LIMIT_SECONDS=3600 -O1 -pthread \
    -isystem "$arm/packages/mxnet/include" c_tests/*.c -L "$built" -lmxnet -lm -o "$arm/c_tests"
program=bindings/python/tests/arm_programs.py
"$native_python" $program save "$arm/expected" $models

# The first lacks the dot-product instructions. The second gets pages of 64 KB.
for processor in "cortex-a72 4096" "neoverse-n1 65536"; do
    read -r QEMU_CPU QEMU_PAGESIZE <<<"$processor"
    export QEMU_CPU
    echo "On a $QEMU_CPU:"
    # With another thread count, one test would start itself again, without qemu.
    REMX_NUM_THREADS=8 cargo-zigbuild test --locked --quiet --release --target $target.2.17 --package remx --lib
    (cd "$arm" && QEMU_PAGESIZE=$QEMU_PAGESIZE qemu-aarch64 -E LD_LIBRARY_PATH="$built" c_tests)
    env -u MXNET_LIBRARY_PATH PYTHONPATH="$arm/installed:$arm/packages" qemu-aarch64 \
        "$arm/root/usr/bin/python3.11" -m remx run $program check "$arm/expected" $models
done
cargo check --locked --quiet --target aarch64-apple-darwin --package remx
