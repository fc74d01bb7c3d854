#!/usr/bin/env bash
# Builds a wheel that needs only glibc 2.17, into the folder $2. $1 is an environment that has
# wheel_requirements.txt, and $3 is x86_64 or aarch64. Run it from the top of the checkout.
set -euo pipefail
PATH=$(realpath "$1")/bin:$PATH
target=$3-unknown-linux-gnu
policy=manylinux_2_17_$3

if [[ -z ${REMX_PREBUILT_LIBRARY:-} ]]; then
    cargo zigbuild --locked --release --target $target.2.17
    export REMX_PREBUILT_LIBRARY=${CARGO_TARGET_DIR:-target}/$target/release/libmxnet.so
fi

# A function that glibc 2.17 lacks still links, with no version, and auditwheel would not see it.
if nm --dynamic --undefined-only "$REMX_PREBUILT_LIBRARY" | grep ' U ' | grep -v @ >&2; then
    echo "glibc 2.17 lacks the functions above: call them by \`syscall\` or \`dlsym\`." >&2
    exit 1
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
python -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$scratch" .
wheel=$(echo "$scratch"/remx-*.whl)
verdict=$(auditwheel show "$wheel")
if [[ $wheel != *$policy.whl || $(echo $verdict) != *"platform tag: \"$policy\""* ]]; then
    echo "$verdict" >&2
    echo "$REMX_PREBUILT_LIBRARY does not meet $policy: let \`make wheel\` build it." >&2
    exit 1
fi
mkdir -p "$2"
mv "$wheel" "$2"
echo "$2/${wheel##*/}"
