"""Fuzz the container and the decoder with atheris, with checksums bypassed and Numba's bounds checks on.

    cd tests && ../.venv/bin/python -m stream.fuzz FOLDER -max_total_time=1800

An input is two bytes that choose a piece of a valid stream, and then the bytes to put in its place. Each new
kind of exception is saved in FOLDER with its traceback, and the run goes on. Give such a file in place of
the libFuzzer options to replay it.
"""

import gc
import os
import sys
import tempfile
import traceback
import types
from pathlib import Path

import atheris


def main(folder, *options):
    corpus = Path(folder, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    os.environ |= {"NUMBA_BOUNDSCHECK": "1", "HYBRIDINR_CACHE": str(Path(folder, "cache"))}
    from stream import forge

    with tempfile.TemporaryDirectory() as scratch:
        streams = list(forge.seeds(Path(scratch)))
    pieces = [piece for stream in streams for piece in forge.pieces(stream)]
    for stream in streams:
        forge.exercise(stream)  # so that all is imported and compiled before anything is timed
    for number, piece in enumerate(pieces):
        (corpus / f"{piece.kind}-{number}").write_bytes(number.to_bytes(2) + piece.data)
    _instrument()

    def run(data):
        piece = pieces[int.from_bytes(data[:2]) % len(pieces)]
        try:
            forge.exercise(piece.stream_with(data[2:]), salvage=piece.kind == "container" and len(data) % 2)
        except BaseException as error:  # A panic in Rust is not an Exception.
            if isinstance(error, KeyboardInterrupt):
                raise
            place = traceback.extract_tb(error.__traceback__)[-1]
            finding = Path(folder, f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}")
            if not finding.exists():
                finding.write_bytes(data)
                finding.with_suffix(".txt").write_text(f"{piece.kind}\n{traceback.format_exc()}")
                print(f"FINDING {finding}", flush=True)

    limits = ["-timeout=120", "-rss_limit_mb=2560", "-print_final_stats=1", f"-artifact_prefix={folder}/"]
    limits += ["-keep_seed=1", "-cross_over=0"]  # Compiled loops report no coverage, but deserve their turn.
    replaying = any(not option.startswith("-") for option in options)
    with forge.without_checksums():
        atheris.Setup(
            [sys.argv[0], *limits, *options, *[str(corpus)] * (not replaying)], run, custom_mutator=_mutate
        )
        atheris.Fuzz()


def _mutate(data, max_size, seed):
    """Leave the choice of piece alone."""
    return data[:2] + atheris.Mutate(data[2:], max(max_size - 2, 1))


def _instrument():
    """Trace the package's plain functions. Numba could not compile a loop that had been instrumented."""
    objects = gc.get_objects()
    dispatcher = sys.modules["numba"].core.dispatcher.Dispatcher
    loops = {item.py_func for item in objects if issubclass(type(item), dispatcher)}
    for item in objects:
        plain = type(item) is types.FunctionType and item not in loops and "<locals>" not in item.__qualname__
        if plain and "hybridinr_jax" in item.__code__.co_filename:
            atheris.instrument_func(item)


if __name__ == "__main__":
    main(*sys.argv[1:])
