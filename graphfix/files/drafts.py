"""Drafts are written in a hidden folder beside their destination, and renamed into place."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import GraphFixError

_LONGEST_NAME = 200  # With a prefix and a suffix, it stays within the 255 bytes of file systems.


@contextmanager
def draft_folder(destination: str | os.PathLike[str] | None) -> Iterator[Path]:
    """An empty folder that goes with the block. Any failure to write in it becomes a `GraphFixError`."""
    final = None if destination is None else Path(destination)
    try:
        is_folder = os.fspath(destination or "").endswith(("/", os.sep))
        if is_folder or (final is not None and final.exists() and not final.is_file()):
            raise cannot_write(destination, "it is not a file. Give the path of a file")
        with _temporary(None) if final is None else _claimed(final) as folder:
            yield folder
    except OSError as error:
        place = tempfile.gettempdir() if final is None else final.absolute().parent
        advice = f"Check that {place} exists, is writable and has room"
        raise cannot_write(destination or "a temporary file", f"{error.strerror}. {advice}") from error


def cannot_write(path: object, why: str) -> GraphFixError:
    return GraphFixError(f"cannot write {path}: {why}.")


@contextmanager
def staged(destination: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write. It replaces `destination`, or what that links to, if the block succeeds."""
    with draft_folder(final := Path(os.path.realpath(destination))) as folder:
        yield folder / "draft"
        commit(folder / "draft", final)


def commit(draft: Path, final: Path) -> None:
    """Once this returns, even a power cut leaves `final` with the draft's contents."""
    flush(draft)
    if final.exists():
        copy_permissions(final, draft)
    draft.replace(final)
    with suppress(OSError):  # Not every system can flush a folder.
        flush(final.parent)


def copy_permissions(source: Path, draft: Path) -> None:
    """The mode, and the group and the owner as far as this user may give them."""
    shutil.copymode(source, draft)
    if sys.platform != "win32":
        status = source.stat()
        for owner, group in [(-1, status.st_gid), (status.st_uid, -1)]:
            with suppress(OSError):
                os.chown(draft, owner, group)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _temporary(parent: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".graphfix-", dir=parent, ignore_cleanup_errors=True) as name:
        yield Path(name)


if sys.platform == "win32":

    def _claimed(final: Path):
        return _temporary(final.parent)

else:
    import fcntl

    @contextmanager
    def _claimed(final: Path) -> Iterator[Path]:
        """Runs with one destination take turns, and each clears away what a killed one has left."""
        spelt = os.fsencode(final.name)
        name = final.name if len(spelt) <= _LONGEST_NAME else hashlib.sha256(spelt).hexdigest()
        folder = final.with_name(f".{name}.graphfix")
        while (descriptor := _lock(folder)) is None:
            pass
        try:
            for leftover in folder.glob(".graphfix-*"):
                shutil.rmtree(leftover, ignore_errors=True)
            with _temporary(folder) as fresh:
                yield fresh
        finally:
            with suppress(OSError):
                folder.rmdir()
            os.close(descriptor)

    def _lock(folder: Path) -> int | None:
        """None if the run that held the folder has removed it meanwhile."""
        with suppress(FileExistsError):  # `exist_ok` would fail if the folder went at that moment.
            folder.mkdir()
        with suppress(FileNotFoundError):
            descriptor, held = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW), False
            try:
                with suppress(OSError):  # Some network file systems have no locks.
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                if held := os.path.samestat(os.fstat(descriptor), folder.lstat()):
                    return descriptor
            finally:
                if not held:
                    os.close(descriptor)
        return None
