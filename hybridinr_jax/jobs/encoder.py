"""The encode job. Inputs stream through it: prepare, gather into GoPCs, code, write, and then verify."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from hybridinr_jax.errors import CodecError
from hybridinr_jax.files.cloud import ReadOptions
from hybridinr_jax.format import records
from hybridinr_jax.format.container import Stream, Writer, reading
from hybridinr_jax.format.names import some
from hybridinr_jax.format.summary import Info, summarise
from hybridinr_jax.jobs import grouping, outputs, prepare
from hybridinr_jax.jobs.coding import Recipe, code_all
from hybridinr_jax.jobs.decoder import Decoder
from hybridinr_jax.jobs.entries import EntryWriter
from hybridinr_jax.jobs.sources import FileSource, Source, check_unchanged, list_sources
from hybridinr_jax.jobs.verify import compare, followed_links
from hybridinr_jax.jobs.workers import Workers
from hybridinr_jax.packing.types import Effort, Mode

VERIFY_SHARE = 0.3  # of the progress bar


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    mode: Mode
    read_options: ReadOptions
    verify: bool
    workers: Workers


@dataclass(frozen=True)
class Inputs:
    sources: Sequence[Source]
    single: bool  # one cloud, which decodes to a file and not to a folder
    label: str = "the input"
    root: records.Stat | None = None


def encode_files(paths: Sequence[Path], output: Path, force: bool, job: Job) -> Info:
    def listing() -> list[FileSource]:
        return list_sources(paths, followed_links(job.mode), ignore=outputs.workspace_path(output))

    outputs.check_target(output, force=True)
    sources, named = listing(), [path.stat() for path in paths]
    outputs.check_target(output, force, {outputs.file_id(source.status) for source in sources})
    single = len(sources) == 1 and sources[0].named and not sources[0].is_folder
    whole_folder = len(paths) == 1 and not single and not job.mode.geometry_only
    inputs = Inputs(sources, single, some(paths), records.Stat.of(named[0]) if whole_folder else None)
    with outputs.workspace(output) as space:
        with outputs.create(space.draft, _permissions([*named, *(s.status for s in sources)])) as file:
            entries = _write(inputs, file, space.journal, job)
        with _forgetting_on_error(space):
            info = _check(space.draft, sources, job)
            check_unchanged(sources, listing())
        outputs.publish(space.draft, output, force, durable=True)
    size, skipped = sum(source.size for source in sources), tuple(entries.skipped)
    return replace(info, output=str(output), input_bytes=size, skipped=skipped, resumed=entries.resumed)


def encode_clouds(inputs: Inputs, output: Path, force: bool, job: Job) -> Info:
    outputs.check_target(output, force)
    with outputs.workspace(output) as space:
        with outputs.create(space.draft, 0o666) as file:
            entries = _write(inputs, file, space.journal, job)
        with _forgetting_on_error(space):
            info = _check(space.draft, inputs.sources, job)
        outputs.publish(space.draft, output, force, durable=True)
    return replace(info, output=str(output), resumed=entries.resumed)


def encode_in_memory(inputs: Inputs, job: Job) -> bytes:
    file = BytesIO()
    _write(inputs, file, None, job)
    _check(file.getvalue(), inputs.sources, job)
    return file.getvalue()


def _permissions(inputs: Iterable[os.stat_result]) -> int:
    """A stream is no more public than the most private of its inputs."""
    return min(0o666 if s.st_mode & 0o004 else 0o660 if s.st_mode & 0o040 else 0o600 for s in inputs)


def _write(inputs: Inputs, file: BinaryIO, journal: Path | None, job: Job) -> EntryWriter:
    sources, workers, mode, config = inputs.sources, job.workers, job.mode, job.recipe.config
    tag = records.checksum(b"".join(source.name for source in sources)) & 0xFFFF
    writer = Writer(file, inputs.single, tag)
    entries = EntryWriter(writer, mode, workers)
    effort = Effort(quick=config.quick)
    prepared = workers.ahead(
        lambda source: prepare.prepare(source, mode, effort, job.read_options, inputs.single, workers),
        sources,
        prepare.memory,
    )
    gopcs = grouping.gather(prepared, sum(source.size for source in sources), config.gopc, config.gopc_points)
    share = 1 - VERIFY_SHARE * job.verify
    for gopc, coded in code_all(
        gopcs, job.recipe, workers, journal, lambda part: workers.report(share * part)
    ):
        entries.add(gopc, coded)
    if not entries.frames:
        links = any(isinstance(source, FileSource) and source.is_link for source in sources)
        remedy = "links in a folder are not followed, so name them directly" if links else "check the path"
        raise CodecError(f"{inputs.label}: holds no point cloud; {remedy}")
    switches = (
        mode.geometry_only,
        mode.step,
        mode.any_order,
        job.read_options.columns,
        job.read_options.decimal,
    )
    writer.finish(records.Notes(*switches, entries.discarded, entries.max_error or None, inputs.root))
    return entries


@contextmanager
def _forgetting_on_error(space: outputs.Workspace) -> Iterator[None]:
    try:
        yield
    except CodecError:
        shutil.rmtree(space.journal, ignore_errors=True)  # or the next run would reuse what failed
        raise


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
