#!/bin/sh
# Run Windows's Python under Wine: tests/machines/windows.sh FOLDER -m pytest tests/golden
# Pipe its output, as to `cat`: under Wine this Python cannot start with a file for it.
# The first run fills FOLDER. It needs uv, micromamba, and Debian's wine, wine64 and binutils-mingw-w64-x86-64.
set -eu
root=$(realpath "$(dirname "$0")/../..")
folder=$(realpath "$1") && shift
python="$folder/python"
if [ ! -d "$folder/wheels" ]; then
    [ -d "$python" ] || micromamba create -q -y -p "$python" --platform win-64 -c conda-forge python=3.11
    # Rust asks for random bytes by a name that Wine 8 lacks, so forward it to the older one.
    printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$folder/random.def"
    x86_64-w64-mingw32-as /dev/null -o "$folder/empty.o"
    x86_64-w64-mingw32-ld --shared -e 0 -o "$python/bcryptprimitives.dll" "$folder/empty.o" "$folder/random.def"
    uv pip install --quiet --python-version=3.11 --python-platform=x86_64-pc-windows-msvc \
        --target="$folder/wheels" --requirements="$root/pyproject.toml" pytest pypcd4
fi
# JAX crashes with Wine's own C and C++ runtimes, so take Microsoft's, which come with this Python.
runtimes=ucrtbase,msvcp140,msvcp140_1,msvcp140_2,vcruntime140,vcruntime140_1,concrt140
export WINEPREFIX="$folder/wine" WINEDEBUG=-all WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=;$runtimes=n,b"
export WINEPATH="Z:$python/Library/bin" PYTHONPATH="Z:$root;Z:$folder/wheels" HYBRIDINR_CACHE="Z:$folder/cache"
exec wine "$python/python.exe" "$@"
