#!/bin/sh
# Run Python on an emulated Arm processor: tests/machines/arm.sh FOLDER -m pytest tests/golden
# The first run fills FOLDER. It needs uv, and Debian's qemu-user-static and mmdebstrap.
# QEMU_CPU=cortex-a72 gives a processor without the dot product.
set -eu
root=$(realpath "$(dirname "$0")/../..")
folder=$(realpath "$1") && shift
if [ ! -d "$folder/wheels" ]; then
    mkdir -p "$folder"
    [ -d "$folder/debian" ] || mmdebstrap --quiet --variant=extract --skip=check/qemu --architectures=arm64 \
        --include=python3,libstdc++6 bookworm "$folder/debian"
    uv pip install --quiet --python-version=3.11 --python-platform=aarch64-manylinux_2_28 \
        --target="$folder/wheels" --requirements="$root/pyproject.toml" pytest pypcd4
fi
export PYTHONPATH="$root:$folder/wheels" HYBRIDINR_CACHE="$folder/cache" QEMU_CPU="${QEMU_CPU:-neoverse-n1}"
exec qemu-aarch64-static -L "$folder/debian" "$folder/debian/usr/bin/python3" "$@"
