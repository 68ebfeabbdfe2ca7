"""The encode job. Inputs stream through it: prepare, gather into GoPCs, code, write, and then verify."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import ReadOptions
from hybridinr_jax.packing.types import Mode
from hybridinr_jax.stream import grouping, outputs, prepare, records
from hybridinr_jax.stream.coding import Recipe, code_all
from hybridinr_jax.stream.container import Stream, Writer, reading
from hybridinr_jax.stream.decoder import Decoder
from hybridinr_jax.stream.entries import EntryWriter
from hybridinr_jax.stream.names import some
from hybridinr_jax.stream.sources import FileSource, Source, check_unchanged, list_sources
from hybridinr_jax.stream.summary import Info, summarise
from hybridinr_jax.stream.verify import compare, followed_links
from hybridinr_jax.stream.workers import Workers

VERIFY_SHARE = 0.3  # of the progress bar


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    mode: Mode
    read_options: ReadOptions
    verify: bool
    workers: Workers


def encode_files(inputs: Sequence[Path], output: Path, force: bool, job: Job) -> Info:
    def listing() -> list[FileSource]:
        return list_sources(inputs, followed_links(job.mode), ignore=outputs.workspace_path(output))

    sources = listing()
    outputs.check_target(output, force, {outputs.file_id(source.status) for source in sources})
    # The stream is no more public than the most private of its inputs.
    permissions = 0o666
    for status in (*(source.status for source in sources), *(path.stat() for path in inputs)):
        permissions &= 0o600 | (0o066 if status.st_mode & 0o004 else 0o060 if status.st_mode & 0o040 else 0)
    single = len(sources) == 1 and sources[0].named and not sources[0].is_folder
    with outputs.workspace(output) as space:
        with os.fdopen(os.open(space.draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions), "wb") as file:
            skipped = _write(sources, single, file, space.journal, job, some(inputs))
        info = _check(space.draft, sources, job)
        check_unchanged(sources, listing())
        outputs.publish(space.draft, output, force, durable=True)
    return replace(info, output=str(output), input_bytes=sum(s.size for s in sources), skipped=skipped)


def encode_clouds(sources: Sequence[Source], single: bool, output: Path, force: bool, job: Job) -> Info:
    outputs.check_target(output, force)
    with outputs.workspace(output) as space:
        with space.draft.open("wb") as file:
            _write(sources, single, file, space.journal, job, "the input")
        info = _check(space.draft, sources, job)
        outputs.publish(space.draft, output, force, durable=True)
    return replace(info, output=str(output))


def encode_in_memory(sources: Sequence[Source], single: bool, job: Job) -> bytes:
    file = BytesIO()
    _write(sources, single, file, None, job, "the input")
    _check(file.getvalue(), sources, job)
    return file.getvalue()


def _write(
    sources: Sequence[Source], single: bool, file: BinaryIO, journal: Path | None, job: Job, label: str
) -> tuple[str, ...]:
    """Write the whole stream, and name the files that it leaves out."""
    workers, mode, config = job.workers, job.mode, job.recipe.config
    writer = Writer(file, single, tag=records.checksum(*(source.name for source in sources)) & 0xFFFF)
    entries = EntryWriter(writer, mode)
    inputs = workers.map(
        workers.frames,
        lambda source: prepare.prepare(source, mode, job.read_options, single, workers.lanes),
        sources,
        prepare.memory,
    )
    total_size = sum(source.size for source in sources)
    gopcs = grouping.gather(inputs, total_size, config.gopc, config.get("gopc_points", grouping.MIN_POINTS))
    scale = 1 - VERIFY_SHARE * job.verify
    for gopc, coded in code_all(
        gopcs, job.recipe, workers, journal, lambda part: workers.report(scale * part)
    ):
        entries.add(gopc, coded)
    if not entries.frames:
        links = any(isinstance(source, FileSource) and source.is_link for source in sources)
        remedy = "links in a folder are not followed, so name them directly" if links else "check the path"
        raise CodecError(f"{label}: holds no point cloud; {remedy}")
    options = job.read_options.columns, job.read_options.decimal
    writer.finish(
        records.Notes(
            mode.geometry_only, mode.step, mode.any_order, *options, entries.discarded, entries.max_error
        )
    )
    return tuple(entries.skipped)


def _check(stream: Stream, sources: Sequence[Source], job: Job) -> Info:
    with reading(stream) as reader:
        reader.name = "the new stream"
        if job.verify:
            stored = {slot.name for slot in reader.entries}
            decoder = Decoder(
                reader, job.workers, lambda part: job.workers.report(1 - VERIFY_SHARE * (1 - part))
            )
            compare(decoder, [source for source in sources if source.name in stored])
        return summarise(reader)
