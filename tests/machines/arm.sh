#!/bin/sh
# Run Python on an emulated Arm processor: tests/machines/arm.sh FOLDER -m pytest tests/golden
# The first run fills FOLDER. It needs Debian's qemu-user-static and mmdebstrap.
# QEMU_CPU=cortex-a72 gives a processor without the dot product.
set -eu
. "$(dirname "$0")/wheels.sh"
folder=$(realpath "$1") && shift
if [ ! -d "$folder/wheels" ]; then
    mkdir -p "$folder"
    [ -d "$folder/debian" ] || mmdebstrap --quiet --variant=extract --skip=check/qemu --architectures=arm64 \
        --include=python3,libstdc++6 bookworm "$folder/debian"
    wheels "$folder/wheels" --platform=manylinux2014_aarch64 --platform=manylinux_2_27_aarch64 \
        --platform=manylinux_2_28_aarch64
fi
export PYTHONPATH="$root:$folder/wheels" HYBRIDINR_CACHE="$folder/cache" QEMU_CPU="${QEMU_CPU:-neoverse-n1}"
exec qemu-aarch64-static -L "$folder/debian" "$folder/debian/usr/bin/python3" "$@"
