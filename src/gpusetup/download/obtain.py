"""Read an artifact once, from wherever it is, while its checksum is tested.

What is made of the bytes is provisional: the caller gets it only after the checksum holds.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from hashlib import sha256
from threading import Event, Thread
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpusetup.download.cache import Cache, admit, locate, partial_path
from gpusetup.download.partial import CHUNK, Abandoned, Partial, hold_partial
from gpusetup.download.remote import Remote
from gpusetup.errors import ArchiveError, DownloadError, disk_errors
from gpusetup.model.package import Artifact
from gpusetup.reporter import Progress, Reporter
from gpusetup.system import disk
from gpusetup.system.identity import cores

T = TypeVar("T")

# Given an artifact, its bytes and, on a second call, the path of the whole verified file.
# It returns None to ask for that second call, as a format that cannot be streamed must.
Consume = Callable[[Artifact, Iterator[bytes], str | None], T | None]


class Obtained(Struct, Generic[T], frozen=True):
    artifact: Artifact  # with its checksum and size
    path: str
    result: T


def obtain_all(
    remotes: Sequence[Remote], consume: Consume[T], cache: Cache, reporter: Reporter
) -> list[Obtained[T]]:
    """Several at once, the largest first so that no core is left waiting at the end."""
    stop = Event()
    # Memory bounds this. A .conda needs a larger window than xz does, and far less time.
    most = 4 if any(remote.artifact.name.endswith(".conda") for remote in remotes) else 8
    workers = min(max(cores(), 3), most)
    with ThreadPoolExecutor(workers) as pool:
        try:
            order = sorted(range(len(remotes)), key=lambda index: -(remotes[index].artifact.size or 0))
            jobs = {i: pool.submit(_Job(remotes[i], consume, cache, reporter, stop).run) for i in order}
            for job in as_completed(jobs.values()):
                job.result()
        finally:
            stop.set()
    return [jobs[index].result() for index in range(len(remotes))]


def fetch_all(remotes: Sequence[Remote], cache: Cache, reporter: Reporter) -> list[Obtained[bool]]:
    """Have each file verified on disk, without unpacking it."""
    return obtain_all(remotes, lambda artifact, chunks, whole: True, cache, reporter)


class _Job(Generic[T]):
    def __init__(
        self, remote: Remote, consume: Consume[T], cache: Cache, reporter: Reporter, stop: Event
    ) -> None:
        self.remote = remote
        self.artifact = remote.artifact
        self.consume = consume
        self.cache = cache
        self.reporter = reporter
        self.stop = stop
        self.failure: ArchiveError | None = None

    def run(self) -> Obtained[T]:
        if self.stop.is_set():
            raise Abandoned
        with self.reporter.progress(self.artifact.name) as progress:
            artifact, path, result = self.from_disk(progress) or self.from_network(progress)
            if self.failure:  # and the bytes that it came from have now been verified
                raise self.failure
            if result is None:
                result = self.consume(artifact, self.read(path, progress), path)
        assert result is not None
        return Obtained(artifact, path, result)

    def from_disk(self, progress: Progress) -> tuple[Artifact, str, T | None] | None:
        if not (path := locate(self.cache, self.artifact)):
            return None
        digest = sha256()

        def hashed() -> Iterator[bytes]:
            for chunk in self.read(path, progress):
                digest.update(chunk)
                yield chunk

        chunks = hashed()
        result = self.provisionally(chunks)
        deque(chunks, maxlen=0)
        if digest.hexdigest() == self.artifact.sha256:
            return replace(self.artifact, size=os.path.getsize(path)), path, result
        if not path.startswith(f"{self.cache.folder}/downloads/"):
            raise DownloadError(
                f"checksum mismatch for {path}\n"
                f"  expected sha256 {self.artifact.sha256}\n  received sha256 {digest.hexdigest()}",
                "Get the file again, or correct `sha256`. "
                "If an earlier install pinned it, --upgrade takes the new file.",
            )
        self.reporter.warn(f"{path} was damaged in the cache and is discarded")
        disk.discard(path)
        return None

    def from_network(self, progress: Progress) -> tuple[Artifact, str, T | None]:
        name = self.artifact.name
        if self.cache.offline or not self.remote.urls:
            raise unavailable(self.remote)
        with hold_partial(partial_path(self.cache, self.artifact), name, self.reporter, self.stop) as partial:
            if meanwhile := self.from_disk(progress):
                return meanwhile
            download = self.start(partial, progress)
            result = self.provisionally(partial.follow(self.stop))
            while not partial.ended.wait(0.05):
                if self.stop.is_set():
                    raise Abandoned
            with disk_errors(partial.path):
                download.result()
            artifact = replace(self.artifact, sha256=partial.digest.hexdigest(), size=partial.size)
            path = admit(self.cache.folder, partial.path, artifact)
        if partial.restarted:
            result = self.failure = None
        return artifact, path, result

    def start(self, partial: Partial, progress: Progress) -> Future[None]:
        from gpusetup.download.transfer import transfer

        outcome: Future[None] = Future()

        def work() -> None:
            try:
                transfer(self.remote, partial, progress)
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)
            partial.ended.set()

        # A daemon, so that Ctrl-C need not wait for a silent server.
        Thread(target=work, daemon=True).start()
        return outcome

    def provisionally(self, chunks: Iterator[bytes]) -> T | None:
        """An error is held back, since unverified bytes prove nothing."""
        self.failure = None
        try:
            return self.consume(self.artifact, chunks, None)
        except ArchiveError as error:
            self.failure = error
            return None

    def read(self, path: str, progress: Progress) -> Iterator[bytes]:
        with disk_errors(path), open(path, "rb", buffering=0) as file:
            total = os.fstat(file.fileno()).st_size
            while chunk := file.read(CHUNK):
                if self.stop.is_set():
                    raise Abandoned
                progress(file.tell(), total)
                yield chunk


def unavailable(remote: Remote) -> DownloadError:
    artifact = remote.artifact
    if artifact.is_local:
        return DownloadError(
            f"{artifact.origin} is not a file", "Check the path; a relative one starts at the plan."
        )
    if not remote.urls:
        return DownloadError(f"{artifact.name} is needed again", "Give its address or path, as at first.")
    return DownloadError(
        f"{artifact.name} is not in the cache, and --offline forbids downloading it",
        "Run once without --offline, or use `gpusetup fetch --to` and --from.",
    )
