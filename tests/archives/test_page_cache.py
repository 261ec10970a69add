"""Test that a download leaves the page cache, but not before its readers have had it."""

import os
import threading

import pytest
from support.machine import wait_until

from gpusetup.archives.download.partial import CHUNK_SIZE, PartialFile


def is_cached(file, offset):
    try:
        return os.preadv(file.fileno(), [bytearray(1)], offset, os.RWF_NOWAIT) == 1
    except BlockingIOError:
        return False
    except OSError:
        pytest.skip("this filesystem does not tell what is cached")


def test_a_download_is_dropped_up_to_its_slowest_reader(tmp_path):
    with open(tmp_path / "download", "a+b", buffering=0) as file:
        partial = PartialFile(file.name, file)
        partial.append(bytes(16 * CHUNK_SIZE))
        readers = [partial.read_while_downloading(threading.Event(), n * CHUNK_SIZE) for n in (4, 14)]
        for reader in readers:
            next(reader)
        assert is_cached(file, 0)
        flusher = threading.Thread(target=partial.flush_until_ended)
        flusher.start()
        try:
            wait_until(lambda: not is_cached(file, 0))
        finally:
            partial.stop_writing()
            flusher.join()
        assert is_cached(file, 12 * CHUNK_SIZE)
