#!/usr/bin/env bash
# Packs the GPU suite with its own Python, for a machine that has only the driver and no network.
#   bundle.sh PYTHON LIBRARY STAND_IN_FOLDER ARCHIVE
# NVRTC=0 leaves NVRTC out, which is most of the size, for a machine that has its own.
set -euo pipefail
python=$1 library=$2 stand_in=$3 archive=$(realpath "$4")
ask() { "$python" -c "import sys, sysconfig, os; print($1)"; }
stage=$(mktemp -d)
trap 'rm -r "$stage"' EXIT
root=$stage/remx-gpu-suite
standard=$(ask 'sysconfig.get_path("stdlib")')
home=$root/python/lib/$(basename "$standard")
mkdir -p "$home/site-packages" "$root/python/bin" "$root/lib"

copy() {
    local from=$1 to=$2
    shift 2
    tar -C "$from" -ch --exclude=__pycache__ "$@" | tar -C "$to" -x
}
copy "$standard" "$home" --exclude={site-packages,test,idlelib,ensurepip,'config-*','_tkinter*'} .
packages=(mxnet numpy numpy.libs pytest _pytest pluggy iniconfig packaging pygments py.py
    xdist 'pytest_xdist-*' execnet pytest_timeout.py 'pytest_timeout-*' requests urllib3 idna certifi
    charset_normalizer)
[[ ${NVRTC:-1} == 0 ]] || packages+=(nvidia)
installed=$(ask 'sysconfig.get_path("purelib")')
copy "$installed" "$home/site-packages" --exclude={'mxnet/*.so*',mxnet/include,tests,'*.alt.so*'} \
    $(cd "$installed" && echo ${packages[@]})
copy . "$root" pyproject.toml docs/gpu.md src/cuda/kernels bindings/python/{tests,benchmarks,remx,remx_startup.py}
cp "$library" "$root/lib"
cp -L "$(ask 'sys.executable')" "$root/python/bin/python"
mkdir "$root/stand_in" && cp -r "$stand_in"/{libcuda.so.1,libraries} "$root/stand_in"
# The libraries that Python's own modules need, other than the C runtime.
ldd "$root/python/bin/python" "$home"/lib-dynload/*.so | awk '$3 ~ /^\// { print $3 }' | sort -u |
    grep -Ev '/lib(c|m|dl|rt|pthread|util|resolv)\.so' | xargs cp -L -t "$root/python/lib"
strip --strip-unneeded "$root"/python/lib/*.so* "$home"/lib-dynload/*.so

cat >"$root/run" <<'END'
#!/bin/sh
report=$PWD/remx-gpu-report.txt
cd "$(dirname "$0")" || exit
# The machine's own Python may have PyTorch to compare with, and NVIDIA's libraries beside it.
export PYTORCH_PYTHON="${PYTORCH_PYTHON:-$(command -v python3)}"
find_nvidia='import glob, os, nvidia
print(*(folder for root in nvidia.__path__ for folder in glob.glob(root + "/*/lib")), sep=":")'
export REMX_CUDA_PATH="${REMX_CUDA_PATH:-$("$PYTORCH_PYTHON" -c "$find_nvidia" 2>/dev/null)}"
unset PYTHONPATH
export MXNET_LIBRARY_PATH="$PWD/lib/libmxnet.so" PYTHONHOME="$PWD/python"
export PYTORCH_LD_LIBRARY_PATH="$LD_LIBRARY_PATH"
export LD_LIBRARY_PATH="$PWD/python/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec python/bin/python bindings/python/tests/gpu/run.py stand_in "$report" -W ignore "$@"
END
chmod +x "$root/run"
XZ_OPT="-T0 --x86 --lzma2=preset=5" tar -C "$stage" -cJf "$archive" remx-gpu-suite
echo "On the other machine: tar xf $(basename "$archive") && remx-gpu-suite/run"
