"""Writing files so that a failure never leaves half of one."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial-"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same name, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=PARTIAL) as folder:
        scratch = Path(folder, path.name)
        try:
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())  # or a power cut could keep the name and lose the bytes
        except OSError as error:
            if is_out_of_space(error):
                error.filename = str(path)  # a failed write names no file
            raise
        scratch.replace(path)


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def with_suffix(path: str | Path, suffix: str) -> Path:
    """`path`, with `suffix` if it has none of its own, as SB3 names its files."""
    return Path(path) if Path(path).suffix else Path(f"{path}{suffix}")


def clear_partial(folder: Path) -> None:
    """Remove the scratch files of a killed writer. No other may be at work in `folder`."""
    for scratch in folder.glob(f"{PARTIAL}*"):
        shutil.rmtree(scratch)


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
