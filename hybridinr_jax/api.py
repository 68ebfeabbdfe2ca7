"""The Python API, which the commands use too. Heavy modules load on the first call that needs them."""

from __future__ import annotations

import atexit
import io
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Self, TypedDict, Unpack, cast

from hybridinr_jax.errors import CodecError
from hybridinr_jax.format.names import printable, suffix_of
from hybridinr_jax.format.reader import Reader, Stream, reading
from hybridinr_jax.format.summary import Extracted, Info, summarise
from hybridinr_jax.jobs.outputs import describe
from hybridinr_jax.jobs.workers import Runtime, Workers
from hybridinr_jax.packing.types import Box, Mode

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from hybridinr_jax.files.cloud import Cloud
    from hybridinr_jax.jobs.arrays import Clouds, Points
    from hybridinr_jax.jobs.encoder import Job
    from hybridinr_jax.jobs.frames import Frames
    from hybridinr_jax.jobs.recipe import Enhanced
    from hybridinr_jax.jobs.recording import Recording
    from hybridinr_jax.signals.model import Model

PathLike = str | os.PathLike[str]
Output = PathLike | BinaryIO


class RunOptions(TypedDict, total=False):
    backend: str
    threads: int | None
    scheduler: str | None
    progress: Callable[[float], None] | None


class EncodeOptions(RunOptions, total=False):
    preset: str
    config: PathLike | ConfigDict | None
    models: Sequence[PathLike | Model | Enhanced] | None
    geometry_only: bool
    step: float | None
    any_order: bool
    time_budget: float | None
    verify: bool
    columns: str | Sequence[str] | None
    decimal: Literal["point", "comma"] | None


def encode(
    inputs: PathLike | Sequence[PathLike],
    output: Output | None = None,
    *,
    force: bool = False,
    append: bool = False,
    **options: Unpack[EncodeOptions],
) -> Info:
    """Encode files and folders. The output is by default the one input's name with `.hpc` added."""
    paths = _paths(inputs)
    if output is None and (append or len(paths) != 1):
        cause = "--append adds to a stream" if append else "there is not exactly one input"
        raise CodecError(f"{cause}; name the stream with --output")
    _check_not_both(append, force)
    with _clear_errors():
        for path in paths:  # before anything slow is imported
            path.stat()
        with job_for(**options) as job:
            from hybridinr_jax.jobs.encoder import encode_files

            named = paths[0] if paths and paths[0].name not in ("", "..") else Path(*paths[:1]).resolve()
            return encode_files(paths, _destination(output, f"{named}.hpc"), force, append, job)


def save(clouds: Clouds, output: Output, *, force: bool = False, **options: Unpack[EncodeOptions]) -> Info:
    """Encode an [N, 3] or [N, C] array, a Cloud, or a sequence of them into a file."""
    from hybridinr_jax.jobs.arrays import snapshots
    from hybridinr_jax.jobs.encoder import encode_clouds

    with _clear_errors(), job_for(**options) as job:
        return encode_clouds(snapshots(clouds, job.mode), _destination(output, ""), force, job)


def compress(clouds: Clouds, **options: Unpack[EncodeOptions]) -> bytes:
    """As `save`, in memory."""
    from hybridinr_jax.jobs.arrays import snapshots
    from hybridinr_jax.jobs.encoder import encode_in_memory

    with _clear_errors(), job_for(**options) as job:
        return encode_in_memory(snapshots(clouds, job.mode), job)


class Writer:
    """Records frames and files as they come. Whatever happens later, what was flushed stays readable."""

    info: Info | None = None  # of what was added, once the writer is closed
    _recording: Recording | None = None

    def __init__(
        self, output: Output, *, append: bool = False, force: bool = False, **options: Unpack[EncodeOptions]
    ) -> None:
        from hybridinr_jax.jobs.recording import recording

        _check_not_both(append, force)
        self._output, self._lock, self._process = _destination(output, ""), threading.RLock(), os.getpid()
        with _clear_errors(), ExitStack() as stack:
            job = stack.enter_context(job_for(**options))
            self._recording = stack.enter_context(recording(self._output, append, force, job))
            self._resources = stack.pop_all()
        _writers.add(self)

    def add(self, cloud: Points, name: PathLike | None = None) -> None:
        """Add a frame. The caller may reuse its arrays as soon as this returns."""
        with self._in_use() as recording:
            recording.add(cloud, None if name is None else _entry_name(name))

    def add_file(self, name: PathLike, data: bytes | bytearray | memoryview) -> None:
        """Add bytes that come back as they are, such as poses or labels."""
        try:
            copy = data if isinstance(data, bytes) else memoryview(data).tobytes()
        except TypeError:
            raise CodecError(f"a file's data is {type(data).__name__}; give bytes") from None
        with self._in_use() as recording:
            recording.add_file(_entry_name(name), copy)

    def flush(self) -> None:
        """Wait until all that was added has been coded, checked and put on the disk."""
        with self._in_use() as recording:
            recording.flush()

    def close(self) -> None:
        """Flush, and let others write to the stream."""
        if not (recording := self._recording) or os.getpid() != self._process:
            return
        with self._lock:
            try:
                self.flush()
                self.info = recording.encoder.info(self._output)
            finally:
                if not recording.busy:  # After a second Ctrl-C, the file is left as a kill would leave it.
                    self._recording = None
                    self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if not self._recording or sys.is_finalizing():  # Then no thread runs any more.
            return
        if threading.current_thread() is threading.main_thread():
            self.close()
        else:  # The garbage collector may have interrupted a thread that closing waits for.
            threading.Thread(target=self.close).start()

    @contextmanager
    def _in_use(self) -> Iterator[Recording]:
        if not self._recording or os.getpid() != self._process:
            raise CodecError("the writer is closed, or is another process's; open one with append=True")
        with self._lock, _clear_errors(self._output):
            yield self._recording


def _close_writers() -> None:
    with ExitStack() as stack:
        for writer in list(_writers):
            stack.callback(writer.close)


_writers: weakref.WeakSet[Writer] = weakref.WeakSet()
# A flush needs thread pools, which stop before `atexit` calls anything. This is the hook that stops them.
with suppress(RuntimeError):  # The program is already ending.
    getattr(threading, "_register_atexit", atexit.register)(_close_writers)


def open(stream: Stream, *, box: Box | None = None, **options: Unpack[RunOptions]) -> Frames:
    """The frames of a stream, as a sequence of Clouds that are decoded when asked for."""
    from hybridinr_jax.jobs.frames import Frames

    with _clear_errors():
        return Frames(stream, _checked(box), Runtime(**options))


def decompress(stream: Stream, **options: Unpack[RunOptions]) -> list[Cloud]:
    """Every frame of a stream."""
    with open(stream, **options) as frames:
        return list(frames)


def decode(
    stream: Stream,
    output: Output | None = None,
    *,
    frames: slice | None = None,
    only: str | Sequence[str] = (),
    box: Box | None = None,
    format: str | None = None,
    drop: str | Sequence[str] = (),
    salvage: bool = False,
    force: bool = False,
    **options: Unpack[RunOptions],
) -> Extracted:
    """Decode to a file or a folder. The output is by default the stream's name without `.hpc`."""
    from hybridinr_jax.format.salvage import find_intact

    if salvage and frames:
        raise CodecError("--salvage cannot count the frames of a damaged stream; choose them with --only")
    suffix = "." + format.lower().lstrip(".") if format else None
    with _clear_errors(), closing(Reader(stream)) as reader:
        if not salvage:
            reader.read_index()
        streams = find_intact(reader) if salvage else [(reader, None)]
        first = streams[0][0]
        target = _destination(output, _decoded_name(stream, first, suffix), first.single)
        with Workers(Runtime(**options)) as workers:
            from hybridinr_jax.jobs.selection import Selection
            from hybridinr_jax.jobs.targets import extract_all

            selection = Selection(frames, _strings(only), _checked(box), suffix, _strings(drop))
            as_folder = output is None or str(output).endswith(("/", os.sep))
            return extract_all(streams, target, selection, force, as_folder, workers)


def verify(stream: Stream, inputs: PathLike | Sequence[PathLike] = (), **options: Unpack[RunOptions]) -> Info:
    """Decode everything. Raises an error that names what is damaged, or differs from `inputs`."""
    with _clear_errors(), reading(stream) as reader, Workers(Runtime(**options)) as workers:
        summary = summarise(reader)
        from hybridinr_jax.jobs import decoder, verify

        verify.verify(decoder.Decoder(reader, workers), _paths(inputs))
        return summary


def info(stream: Stream, *, details: bool = True) -> Info:
    """What a stream holds, without decoding it. `details` are each frame's attributes and CRS."""
    with _clear_errors(), reading(stream) as reader:
        if not details:
            return summarise(reader)
        from hybridinr_jax.jobs.details import with_details

        return with_details(reader, summarise(reader))


@contextmanager
def job_for(
    preset: str = "default",
    config: PathLike | ConfigDict | None = None,
    models: Sequence[PathLike | Model | Enhanced] | None = None,
    geometry_only: bool = False,
    step: float | None = None,
    any_order: bool = False,
    time_budget: float | None = None,
    verify: bool = True,
    columns: str | Sequence[str] | None = None,
    decimal: Literal["point", "comma"] | None = None,
    **runtime: Any,
) -> Iterator[Job]:
    from ml_collections import ConfigDict

    from hybridinr_jax.configs import presets
    from hybridinr_jax.jobs.encoder import Job
    from hybridinr_jax.jobs.readings import Hints
    from hybridinr_jax.jobs.recipe import Enhanced, Recipe
    from hybridinr_jax.signals import model

    if time_budget is not None and not time_budget >= 0:
        raise CodecError("--time-budget must be a number of seconds, 0 or more")
    file = os.fspath(config) if isinstance(config, str | os.PathLike) else None
    settings: Any = presets.load(preset, file) if config is None or file is not None else config
    settings, usual = ConfigDict(settings), presets.get_config("fast")
    missing = [key for key in usual if key not in settings]
    inner = ((part, key) for part in ("overfit", "tail") for key in usual[part])
    if missing := missing or [f"{part}.{key}" for part, key in inner if key not in settings[part]]:
        raise CodecError(
            f"the config has no {missing[0]}, so it is not one for encoding; start from a preset"
        )
    chosen = [models] if isinstance(models, str | os.PathLike | model.Model | Enhanced) else models or ()
    if not chosen and not settings.models:
        raise CodecError("the config names no models; list some, or pass --model")
    given = {m.role: m for m in chosen if isinstance(m, Enhanced)}
    loaded = tuple(m.model if isinstance(m, Enhanced) else model.load(m).to_bytes() for m in chosen)
    seconds = None if time_budget is None else float(time_budget)
    recipe = Recipe(settings, loaded or None, seconds, given)
    mode = Mode(bool(geometry_only), None if step is None else float(step), bool(any_order))
    with Workers(Runtime(**runtime)) as workers:
        yield Job(recipe, mode, Hints(tuple(_strings(columns or ())), decimal), verify, workers)


@contextmanager
def _clear_errors(place: object = None) -> Iterator[None]:
    """`place` is named in an error that names no file itself."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or (place if isinstance(place, Path) else None)
        raise CodecError(describe(error)) from error


def _paths(inputs: PathLike | Sequence[PathLike]) -> list[Path]:
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise CodecError("the inputs are not paths; `save` and `compress` take arrays")
    if "" in paths:
        raise CodecError("an input's name is empty; name a file or a folder")
    return [Path(path) for path in paths]


def _strings(value: str | Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value


def _check_not_both(append: bool, force: bool) -> None:
    if append and force:
        raise CodecError("--append keeps a stream, and --force replaces it; give only one of them")


def _entry_name(name: PathLike) -> bytes:
    if not isinstance(name, str | os.PathLike):
        raise CodecError(f"a name is {type(name).__name__}; give text such as velodyne/000003.bin")
    return os.fsencode(name if isinstance(name, str) else PurePath(name).as_posix())


def _destination(given: Output | None, default: str, is_file: bool = True) -> Path | BinaryIO:
    if not hasattr(given, "write"):
        if not isinstance(given, str | os.PathLike | None):
            raise CodecError(f"{type(given).__name__} is not an output; give a path or an open file")
        return _output(given, default, is_file)
    if isinstance(given, io.TextIOBase) or getattr(given, "closed", False):
        raise CodecError("the output is not open for writing bytes; open it with mode wb")
    return cast(BinaryIO, given)


def _output(given: PathLike | None, default: str, is_file: bool = True) -> Path:
    if not (name := default if given is None else os.fspath(given)):
        raise CodecError("the output has no name; give one with --output")
    if name == "-":
        raise CodecError("- is not a path; for the standard output, give sys.stdout.buffer")
    if is_file and name.endswith("/"):
        raise CodecError(f"{name} names a folder, and the output is one file; give a file's name")
    return Path(name)


def _decoded_name(stream: Stream, reader: Reader, suffix: str | None) -> str:
    if not isinstance(stream, str | os.PathLike) or Path(stream).suffix.lower() != ".hpc":
        return ""
    path = Path(stream).with_suffix("")
    own = suffix_of(reader.entries[0].name) if reader.single and reader.entries else ""
    if not own or printable(own) != own:
        return str(path)
    return str(path.with_suffix("") if path.suffix.lower() == own else path) + (suffix or own)


def _checked(box: Box | None) -> Box | None:
    if box is None:
        return None
    try:
        (x0, y0, z0), (x1, y1, z1) = (map(float, corner) for corner in box)
    except (TypeError, ValueError):
        raise CodecError("the box is not two corners; give ((x, y, z), (x, y, z))") from None
    if not (x0 <= x1 and y0 <= y1 and z0 <= z1):
        raise CodecError("--box is empty; give its lowest corner and then its highest")
    return (x0, y0, z0), (x1, y1, z1)
