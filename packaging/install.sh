#!/usr/bin/env bash
# Installs the library $1, the headers, the pkg-config file and the CMake package below $2.
set -euo pipefail
# make leaves the tilde of PREFIX=~/folder as it is.
library=$1 prefix=${2/#\~/$HOME}
root=$(dirname "$0")/..
version=$(sed -n '0,/^version/s/^version = "\(.*\)"/\1/p' "$root/Cargo.toml")

# `install` replaces a file and does not write into it, so running programs keep their library.
put() { install -D -m "$1" "$2" "$prefix/$3"; }
put_with_version() { sed "s/@VERSION@/$version/" "$1" | put 644 /dev/stdin "$2"; }

put 755 "$library" lib/libmxnet.so
for header in $(cd "$root" && find include -name '*.h'); do put 644 "$root/$header" "$header"; done
put_with_version "$root/packaging/remx.pc.in" lib/pkgconfig/remx.pc
put 644 "$root/packaging/remxConfig.cmake" lib/cmake/remx/remxConfig.cmake
put_with_version "$root/packaging/remxConfigVersion.cmake.in" lib/cmake/remx/remxConfigVersion.cmake
echo "Installed remx $version in $prefix"
