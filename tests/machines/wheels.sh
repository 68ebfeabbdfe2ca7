# Sourced by the scripts beside it.

root=$(cd "$(dirname "$0")/../.." && pwd)

# wheels FOLDER PIP_OPTION...: the project's dependencies and pytest, for another machine's Python 3.11.
wheels() {
    target=$1 && shift
    python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        <"$root/pyproject.toml" >"$target.txt"
    python3 -m pip install --quiet --no-compile --only-binary=:all: --python-version=3.11 --target="$target" \
        --requirement="$target.txt" pytest "$@"
}
