"""Keep an unfinished download on disk, where one thread appends to it while another reads it."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from hashlib import sha256
from pathlib import Path
from threading import Event, Lock
from typing import BinaryIO

from gpusetup.archives.download.cache import write_marker
from gpusetup.common.reporter import Reporter
from gpusetup.system import workfiles
from gpusetup.system.base import WRITEBACK_INTERVAL
from gpusetup.system.locks import try_lock

CHUNK_SIZE = 1 << 20
_FLUSH_INTERVAL = 0.3  # seconds


class Cancelled(Exception):
    """The result of this work is not needed, because other work failed or the user interrupted."""


class PartialFile:
    """The bytes of a file that have been downloaded so far, with their size and checksum."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        self.path = path
        self.size = 0
        self.digest = sha256()
        self.was_restarted = False  # whether bytes were discarded that a reader may have seen
        # The writer sets this when it has finished or failed. The reader sets it to stop the writer.
        self.ended = Event()
        self._file = file
        self._write_lock = Lock()
        self._offset_by_reader: dict[object, int] = {}  # how far each unfinished reader has come
        # A failed write may leave bytes that `size` and `digest` do not count, so no write may follow it.
        self._write_error: OSError | None = None
        # The validator is the ETag or date that the server sent with these bytes. A later run compares it
        # with the server's, to see whether the file has changed.
        self._validator_path = str(Path(path).parent.parent / "validators" / Path(path).name)

    def hash_existing_bytes(self) -> None:
        """Add the bytes that an earlier run downloaded to `size` and `digest`."""
        while not self.ended.is_set():
            chunk = workfiles.read_at(self._file.fileno(), CHUNK_SIZE, self.size)
            if not chunk:
                return
            self.digest.update(chunk)
            self.size += len(chunk)

    def append(self, chunk: bytes) -> None:
        with self._lock_for_writing():
            if self._write_error:
                raise self._write_error
            try:
                workfiles.append(self._file.fileno(), self.path, chunk)
            except OSError as error:
                self._write_error = error
                raise
            self.digest.update(chunk)
            self.size += len(chunk)
            if self.size % WRITEBACK_INTERVAL < len(chunk):  # The size has just passed a multiple.
                workfiles.start_writeback(self._file.fileno())

    def restart(self, validator: str = "") -> None:
        """Empty the file, and store the validator of the bytes that will follow, if there is one."""
        with self._lock_for_writing():
            if self.size > 0:
                self.was_restarted = True
            self.size = 0
            self.digest = sha256()
            workfiles.truncate(self._file.fileno(), self.path)
            workfiles.remove(self._validator_path)
            if validator:
                workfiles.ensure_dir(os.path.dirname(self._validator_path))
                write_marker(self._validator_path)
                workfiles.write_file(self._validator_path, [validator.encode()], 0o644)

    def stop_writing(self) -> None:
        """Wait for a write that is in progress, and make every later write raise Cancelled."""
        with self._write_lock:
            self.ended.set()

    def flush_until_ended(self) -> None:
        """Flush the file regularly, so that the disk works during the download and not at the commit.

        What has been flushed, and read by every reader, then needs no place in memory.
        """
        with suppress(OSError), workfiles.open_to_read(self.path) as file:
            while not self.ended.wait(_FLUSH_INTERVAL):
                workfiles.sync_data(file.fileno())
                offsets = self._offset_by_reader.copy().values()  # The readers' threads change the dict.
                workfiles.drop_from_page_cache(file.fileno(), min(offsets, default=0))

    def read_validator(self) -> str:
        """Return the stored validator, or an empty string if there is none."""
        with suppress(FileNotFoundError):
            return Path(self._validator_path).read_text()
        return ""

    def read_while_downloading(
        self,
        cancelled: Event,
        offset: int,
        while_waiting: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> Iterator[bytes]:
        """Yield the bytes as they arrive. They are the file only if the download succeeds with no restart."""
        reader = object()  # a key that no other reader has
        try:
            while not self.was_restarted:
                self._offset_by_reader[reader] = offset
                # Check this before reading, or bytes that are appended just before the end could be missed.
                had_ended = self.ended.is_set()
                if cancelled.is_set():
                    raise Cancelled
                available = max(self.size - offset, 0)
                if chunk := workfiles.read_at(self._file.fileno(), min(CHUNK_SIZE, available), offset):
                    offset += len(chunk)
                    yield chunk
                elif had_ended:
                    return
                else:
                    with while_waiting():
                        self.ended.wait(0.02)
        finally:
            self._offset_by_reader.pop(reader, None)

    @contextmanager
    def _lock_for_writing(self) -> Iterator[None]:
        with self._write_lock:
            if self.ended.is_set():
                raise Cancelled
            yield


@contextmanager
def open_partial(
    path: str, file_name: str, reporter: Reporter, cancelled: Event, *, private: bool
) -> Iterator[PartialFile]:
    """Open or create a partial file and lock it, since several runs may share a cache.

    When the block ends, the file is kept so that a later run can resume it, unless it is empty.
    """
    while True:
        workfiles.ensure_dir(os.path.dirname(path))
        with workfiles.open_to_append(path, 0o600 if private else 0o666) as file:
            if not try_lock(file):
                reporter.status(f"Waiting for another download of {file_name}")
                while not try_lock(file):
                    if cancelled.wait(0.1):
                        raise Cancelled
            if not _is_same_file(path, file):
                continue  # The run that held the lock finished the download and moved the file.
            partial = PartialFile(path, file)
            try:
                # The marker lets `cache clean` remove the file; see cache.py.
                write_marker(path)
                yield partial
            finally:
                partial.stop_writing()
                if _is_same_file(path, file) and os.path.getsize(path) == 0:
                    workfiles.remove(path)
            return


def _is_same_file(path: str, file: BinaryIO) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    return False
