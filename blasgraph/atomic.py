"""Replacing a file in one step, so that readers see the old one or the new one, never a part."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacement_for(target: Path, name: str) -> Iterator[Path]:
    """A path called `name`, in a temporary folder beside `target`. It becomes `target` if the block succeeds."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-", ignore_cleanup_errors=True) as folder:
        draft = Path(folder, name)
        yield draft
        draft.replace(target)
