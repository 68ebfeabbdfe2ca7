"""A decode whose target is not one path: a pipe, or a path for each of the streams that a salvage found."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format.names import suffix_of
from hybridinr_jax.format.reader import Reader
from hybridinr_jax.format.records import CHUNK_BYTES
from hybridinr_jax.format.summary import Extracted
from hybridinr_jax.format.writer import write_all
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.jobs.extract import extract
from hybridinr_jax.jobs.selection import Selection
from hybridinr_jax.jobs.workers import Workers

Streams = Sequence[tuple[Reader, list[str] | None]]  # each with what it has lost, if it is being salvaged
ONE_FILE = "a pipe takes one file; choose it with --only or --frames, or give a folder as --output"


def extract_all(
    streams: Streams,
    output: Path | BinaryIO,
    selection: Selection,
    force: bool,
    as_folder: bool,
    workers: Workers,
) -> Extracted:
    if not isinstance(output, Path):
        return _to_pipe(streams, output, selection, workers)
    results: list[Extracted] = []
    failures: list[str] = []
    for number, (reader, lost) in enumerate(streams, 1):
        path = output if number == 1 else _beside(output, streams[0][0], reader, number, selection.suffix)
        try:
            result = extract(Decoder(reader, workers), path, selection, force, lost, as_folder)
        except CodecError as error:
            if len(failures) == len(streams) - 1:
                raise
            failures.append(f"stream {number} of the {len(streams)} in the file ({error})")
        else:
            results.append(replace(result, lost=tuple(f"{path}: " * (number > 1) + x for x in result.lost)))
    return Extracted(
        results[0].output,
        sum(result.files for result in results),
        sum(result.frames for result in results),
        sum(result.points for result in results),
        (*(lost for result in results for lost in result.lost), *failures),
        tuple(result.output for result in results[1:]),
        tuple(cause for result in results for cause in result.unread),
    )


def _beside(output: Path, first: Reader, reader: Reader, number: int, suffix: str | None) -> Path:
    """`scan-2.ply` for the second stream, if it holds one file, and else the folder `scan-2`."""
    output = output if output.name not in ("", "..") else output.resolve()
    ending = (suffix or suffix_of(reader.entries[0].name)) if reader.single else ""
    return output.with_name(f"{output.stem if first.single else output.name}-{number}{ending}")


def _to_pipe(streams: Streams, pipe: BinaryIO, selection: Selection, workers: Workers) -> Extracted:
    """Nothing is sent until the whole file has passed its checks."""
    if hasattr(pipe, "isatty") and pipe.isatty():
        raise CodecError("a file is not written to a terminal; redirect the output, or give a path")
    frames = streams[0][0].frames
    if len(frames) > 1 and not (selection.only or selection.frames or selection.box):
        raise CodecError(ONE_FILE)
    with TemporaryDirectory(prefix="hybridinr-") as folder:
        # A file's name has the frames in a box merged, by default in the first one's format.
        suffix = (selection.suffix or suffix_of(frames[0].name)) if selection.box and frames else ""
        result = extract_all(streams, Path(folder, f"output{suffix}"), selection, False, False, workers)
        paths = [path for path in Path(folder).rglob("*") if path.is_symlink() or path.is_file()]
        if len(paths) != 1 or paths[0].is_symlink():
            raise CodecError(ONE_FILE)
        with paths[0].open("rb") as file:
            while piece := file.read(CHUNK_BYTES):
                write_all(pipe, piece)
    return replace(result, output="-")
