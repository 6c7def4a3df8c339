"""Output files that appear only if the whole command succeeds."""

import errno
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


def check_suffix(flag: str, path: Path, suffixes: Collection[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{flag} must name a file that ends in {' or '.join(suffixes)}, not {str(path)!r}")


@contextmanager
def drafts(*paths: Path | None) -> Iterator[dict[Path, Path]]:
    """A temporary name for each path, renamed at the end. A path that cannot be written fails at the start."""
    wanted = [path for path in paths if path is not None]
    if len(set(map(os.path.realpath, wanted))) < len(wanted):
        raise ValueError(f"two outputs name the same file: {', '.join(map(str, wanted))}")
    with ExitStack() as stack:
        yield {path: stack.enter_context(_draft(path)) for path in wanted}


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Errors name the file that the user asked for, and not its draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def _draft(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path))  # a symbolic link stays one
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", str(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file, so it cannot be replaced")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only", str(path))
    with blamed_on(path):
        folder = tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-", ignore_cleanup_errors=True)
    with folder:
        draft = Path(folder.name, path.name)
        yield draft
        with blamed_on(path):
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
