"""Test downloading a large file over several connections, from servers that do and do not allow it."""

import re
import select
import sys
import threading
import time

import pytest
from support.archives import random_bytes
from support.machine import wait_until, write
from support.server import sha256

pytestmark = pytest.mark.thorough
MIB = 1 << 20
DATA, OTHER = random_bytes(20 * MIB), random_bytes(20 * MIB, seed=1)


def is_hung_up(connection):
    poll = select.poll()
    poll.register(connection, select.POLLRDHUP)
    return bool(poll.poll(0))


class Slow:
    """About 12 MiB/s a connection. `later` may answer any request but the first, and then returns True."""

    def __init__(self, server, later=lambda handler: False, crowding=0, data=DATA):
        self.later, self.crowding, self.data = later, crowding, data
        self.lock = threading.Lock()
        self.open = set()
        self.most = self.count = 0
        self.entry = server.add("big", data, *[self] * 200)

    def __call__(self, handler, _):
        with self.lock:
            self.count += 1
            is_first = self.count == 1
        if is_first or not self.later(handler):
            self.send(handler, self.data)

    def send(self, handler, data, *, ranges=True, tag=None, limit=None):
        asked = ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", handler.headers.get("Range", ""))
        start, stop = (int(asked[1]), int(asked[2] or len(data) - 1) + 1) if asked else (0, len(data))
        extent = f"bytes {start}-{stop - 1}/{len(data)}" if asked else None
        tag = tag or f'"{data[:8].hex()}"'
        handler.answer(206 if asked else 200, Content_Length=stop - start, Content_Range=extent, ETag=tag)
        with self.lock:
            self.open.add(handler.connection)
            self.most = max(self.most, sum(not is_hung_up(connection) for connection in self.open))
        try:
            for position in range(start, stop, MIB // 4)[:limit]:
                time.sleep(0.02 * len(self.open) ** self.crowding)
                handler.wfile.write(data[position : min(position + MIB // 4, stop)])
        finally:
            with self.lock:
                self.open.remove(handler.connection)
        return True


def plan_for(machine, slow, pinned=True, url=None):
    download = {"url": url or slow.entry["url"]} | ({"sha256": slow.entry["sha256"]} if pinned else {})
    return machine.plan({"tool": {"kind": "custom", "downloads": [download]}})


def installed(machine):
    return sha256((machine.prefix / "tool/big").read_bytes())


def pieces_asked(server):
    return [
        byte_range for byte_range in server.requested_ranges() if byte_range and not byte_range.endswith("-")
    ]


@pytest.mark.parametrize("pinned", [True, False])
def test_a_slow_connection_is_helped_by_others(machine, server, pinned):
    slow = Slow(server, data=DATA + OTHER + DATA)
    machine("apply", plan_for(machine, slow, pinned))
    assert installed(machine) == slow.entry["sha256"]
    assert 2 <= slow.most <= 8


def test_connections_that_do_not_help_are_given_up(machine, server):
    slow = Slow(server, crowding=2, data=DATA + OTHER)
    machine("apply", plan_for(machine, slow))
    assert installed(machine) == slow.entry["sha256"]
    assert pieces_asked(server)
    assert any(re.fullmatch(r"bytes=\d+-", byte_range or "") for byte_range in server.requested_ranges())


@pytest.mark.parametrize("status", [200, 403, 429, 410])
def test_a_server_that_gives_no_piece_is_asked_once_and_its_first_answer_is_used(machine, server, status):
    def refuse(handler):
        return slow.send(handler, DATA, ranges=False) if status == 200 else not handler.answer(status)

    slow = Slow(server, refuse)
    machine("apply", plan_for(machine, slow))
    assert (installed(machine), slow.count) == (sha256(DATA), 2)


def test_a_server_that_leaves_a_second_connection_waiting(machine, server):
    slow = Slow(server, lambda handler: server.released.wait(60))
    machine("apply", plan_for(machine, slow))
    assert (installed(machine), slow.count) == (sha256(DATA), 2)


@pytest.mark.parametrize("pinned", [True, False])
def test_a_file_that_is_replaced_meanwhile_is_not_mixed_in(machine, server, pinned):
    slow = Slow(server, lambda handler: slow.send(handler, OTHER))
    machine("apply", plan_for(machine, slow, pinned))
    assert (installed(machine), len(pieces_asked(server))) == (sha256(DATA), 1)


def test_wrong_pieces_under_the_right_tag_lead_to_one_connection(machine, server):
    def lie(handler):
        return "Range" in handler.headers and slow.send(handler, OTHER, tag=f'"{DATA[:8].hex()}"')

    slow = Slow(server, lie)
    machine("apply", plan_for(machine, slow))
    assert installed(machine) == sha256(DATA)
    assert server.requested_ranges()[-1] is None


def test_a_piece_that_is_cut_off_is_made_up_for(machine, server):
    slow = Slow(server, lambda handler: slow.count == 3 and slow.send(handler, DATA, limit=3))
    machine("apply", plan_for(machine, slow))
    assert installed(machine) == sha256(DATA)
    assert server.requested_ranges().count(None) == 1
    assert len(pieces_asked(server)) >= 2


def test_a_write_that_fails_half_way_is_never_built_on(machine, server):
    """The disk is full for a moment, under a helper, and takes half of a chunk."""
    script = """
import errno, os, traceback
from gpusetup.cli import main
real, failed = os.write, []
def write(file, data):
    is_helper = any(frame.f_code.co_name == "_run_helper" for frame, _ in traceback.walk_stack(None))
    if (is_helper or os.fstat(file).st_size > 18 << 20) and len(data) > 1 and not failed:
        failed.append(real(file, data[: len(data) // 2]))
        raise OSError(errno.ENOSPC, "No space left on device")
    return real(file, data)
os.write = write
main()
"""
    plan = plan_for(machine, Slow(server))
    usual, machine.command = machine.command, [sys.executable, "-c", script]
    assert "space" in machine.refuses("apply", plan)
    machine.command = usual
    machine("apply", plan)
    assert installed(machine) == sha256(DATA)


def several(machine, server, slow, count):
    downloads = [server.add(f"file{number}", b"", *[slow] * 200) for number in range(count)]
    # With no checksum they are told apart by their addresses, though their bytes are the same.
    return machine.plan(
        {"tool": {"kind": "custom", "downloads": [{"url": download["url"]} for download in downloads]}}
    )


@pytest.mark.parametrize("status", [403, 429])
def test_a_server_that_allows_one_connection_gets_the_files_in_turn(machine, server, status):
    busy = threading.Lock()

    def one_only(handler, _):
        if not busy.acquire(timeout=0.1):
            return handler.answer(status)
        try:
            return slow.send(handler, DATA)
        finally:
            busy.release()

    slow = Slow(server)
    machine("apply", several(machine, server, one_only, 3))
    assert {sha256(path.read_bytes()) for path in machine.prefix.glob("tool/file*")} == {sha256(DATA)}
    assert len(server.requests) <= 6


def test_all_files_together_have_eight_connections_at_most(machine, server):
    slow = Slow(server, data=DATA + OTHER)
    machine("apply", several(machine, server, slow, 6))
    assert 4 < slow.most <= 8


def test_a_signed_link_keeps_its_one_connection(machine, server):
    slow = Slow(server)
    machine("apply", plan_for(machine, slow, url=f"{slow.entry['url']}?token=abcdefgh"))
    assert slow.count == 1


def test_pieces_come_from_where_a_redirect_led_and_without_the_password(machine, server):
    slow = Slow(server)
    there = slow.entry["url"].replace("127.0.0.1", "localhost")
    server.add("door/big", b"", lambda handler, _: handler.answer(302, Location=there))
    server.queued_replies["/door/big"] *= 9
    door = f"{server.url}/door/big".replace("//", "//me:secret@")
    machine("apply", plan_for(machine, slow, url=door), env={"no_proxy": "127.0.0.1,localhost"})
    assert pieces_asked(server)
    assert {path for path, headers in server.requests if "Authorization" in headers} == {"/door/big"}


def test_a_run_that_is_killed_among_its_pieces_resumes(machine, server):
    slow = Slow(server, lambda handler: slow.count == 3 and server.released.wait(60))
    plan = plan_for(machine, slow)
    with machine.start("apply", plan) as process:
        wait_until(lambda: slow.count >= 3)
        process.kill()
    (partial,) = (machine.cache / "partial").iterdir()
    kept = partial.read_bytes()
    assert DATA.startswith(kept)
    server.requests.clear()
    machine("apply", plan)
    assert installed(machine) == sha256(DATA)
    # The server may note a request of the killed run late, so their order tells nothing.
    assert f"bytes={len(kept)}-" in server.requested_ranges()
    assert None not in server.requested_ranges()


def test_a_download_that_the_first_release_began_resumes(machine, server):
    slow = Slow(server)
    write(machine.cache / "partial" / f"{sha256(DATA)[:32]}-big", DATA[:12345])
    machine("apply", plan_for(machine, slow))
    assert (installed(machine), server.requested_ranges()[0]) == (sha256(DATA), "bytes=12345-")
