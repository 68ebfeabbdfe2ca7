"""A stream that grows by one frame at a time, coded on a thread of its own so that the caller can go on."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from queue import Queue
from threading import Thread
from typing import BinaryIO

from hybridinr_jax.format.container import Kind
from hybridinr_jax.format.names import Names
from hybridinr_jax.format.records import checksum
from hybridinr_jax.jobs import arrays, destinations
from hybridinr_jax.jobs.destinations import Destination
from hybridinr_jax.jobs.encoder import ARRAYS_TAG, Encoder, Job, Stored, admit
from hybridinr_jax.jobs.prepare import Prepared

WAITING_ITEMS = 16  # After so many, `add` waits for the thread.


class Recording:
    """What cannot be added is refused at once, and costs nothing else. A failure to write ends it."""

    def __init__(self, destination: Destination, job: Job) -> None:
        self.encoder, self._mode, slots = Encoder(destination, job), job.mode, destination.writer.slots
        self._names = Names((slot.name, slot.kind == Kind.FOLDER) for slot in slots if slot.is_entry)
        self._number = sum(slot.kind == Kind.FRAME for slot in slots)
        self._queue: Queue[Prepared | Stored | None] | None = None
        self._thread: Thread | None = None
        self.failure: BaseException | None = None

    @property
    def busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def add(self, points: arrays.Points, name: bytes | None) -> None:
        if name is None:
            while arrays.default_name(self._number, points) in self._names:
                self._number += 1
            name = arrays.default_name(self._number, points)
        else:
            self._names.check(name)
            arrays.check_format(points, name, self._mode)
        self._put(name, self.encoder.prepare(arrays.snapshot(points, name, self._mode)))
        self._number += 1

    def add_file(self, name: bytes, data: bytes) -> None:
        self._names.check(name)
        self._put(name, Stored(name, data))

    def flush(self) -> None:
        if queue := self._queue:
            queue.put(None)
            self._queue = None
        self._wait()
        try:
            self.encoder.commit()
        except BaseException as error:
            self.failure = error
            raise

    def _put(self, name: bytes, item: Prepared | Stored) -> None:
        if self.failure:
            raise self.failure
        if not self._queue:
            self._wait()
            self._queue = Queue(WAITING_ITEMS)
            self._thread = Thread(target=self._write, args=[iter(self._queue.get, None)], daemon=True)
            self._thread.start()
        self._queue.put(item)
        self._names.add(name)

    def _write(self, items: Iterator[Prepared | Stored]) -> None:
        try:
            self.encoder.write(items, None)
        except BaseException as error:
            self.failure = error
            deque(items, maxlen=0)  # or the caller might wait for room in the queue

    def _wait(self) -> None:
        if self._thread:
            self._thread.join()
        if self.failure:
            raise self.failure


@contextmanager
def recording(output: Path | BinaryIO, append: bool, force: bool, job: Job) -> Iterator[Recording]:
    opening: AbstractContextManager[Destination]
    if isinstance(output, Path) and not (append and os.path.lexists(output)):
        # An empty stream comes first, so that the file is a whole one from the moment that it exists.
        tag = checksum(os.fsencode(output.name)) & 0xFFFF
        with destinations.new(output, force, single=False, tag=tag) as destination:
            Encoder(destination, job).commit()
        append = True
    if append:
        opening = destinations.growing(output, lambda reader: admit(reader, job))
    else:
        opening = destinations.new(output, force, single=False, tag=ARRAYS_TAG)
    with opening as destination:
        destination.journal = None  # What was recorded never comes again, so nothing could resume.
        yield Recording(destination, job)
