"""Files that are written aside and then renamed, so that a failure leaves an old one as it was."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from blasgraph.atomic import replacement_for


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A temporary name that replaces `path` when the block succeeds. A path that cannot be written fails at once."""
    target = Path(os.path.realpath(path))  # a symbolic link stays one
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "its folder does not exist", str(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file, so it cannot be replaced")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "the file is read-only", str(path))
    with ExitStack() as replacement:
        with blamed_on(path):
            draft = replacement.enter_context(replacement_for(target, path.name))
        yield draft
        with blamed_on(path):
            if target.exists():
                shutil.copymode(target, draft)
            replacement.close()


@contextmanager
def blamed_on(path: Path) -> Iterator[None]:
    """Errors name the file that the user asked for, and not its draft."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def replace_text(path: Path, text: str) -> None:
    with draft_of(path) as draft, blamed_on(path):
        draft.write_text(text, encoding="utf-8")
