"""Save: write beside the destination and rename, so that a failure leaves what was there."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from ..errors import GraphFixError


@contextmanager
def staged(destination: str | os.PathLike[str] | None) -> Iterator[Path]:
    """A new empty file. It replaces `destination` if the block succeeds, and is removed otherwise."""
    final = None if destination is None else Path(os.path.realpath(destination))
    folder = Path(tempfile.gettempdir()) if final is None else final.parent
    draft = folder / f".graphfix-{secrets.token_hex(8)}.tmp"
    try:
        if final is not None and final.exists() and not final.is_file():
            raise GraphFixError(f"cannot write {destination}: it is not a file. Give the path of a file.")
        draft.touch(0o600 if final is None else 0o666, exist_ok=False)
        try:
            yield draft
            if final is not None:
                _commit(draft, final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise GraphFixError(
            f"cannot write {destination or draft}: {error.strerror}. "
            f"Check that {folder} exists, is writable and has room."
        ) from error


@contextmanager
def scratch_beside(draft: Path) -> Iterator[Path]:
    path = draft.with_suffix(".scratch")
    path.touch(0o600, exist_ok=False)
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def flushing(draft: Path) -> Iterator[None]:
    """Let the disk catch up with the draft during the block, so that saving it need not wait."""
    with ThreadPoolExecutor(1) as pool:
        flushed = pool.submit(_flush, draft)
        yield
        flushed.result()


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _commit(draft: Path, final: Path) -> None:
    _flush(draft)
    if final.exists():
        shutil.copymode(final, draft)
    draft.replace(final)
