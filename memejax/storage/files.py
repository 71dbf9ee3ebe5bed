"""Users' paths, and writes that survive a kill or a power cut."""

import os
import re
import uuid
from pathlib import Path


class CheckpointError(ValueError):
    """A checkpoint is damaged, too new, in use, or belongs to something else.

    Example:
        >>> import memejax as mj
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, 'run.json').write_text('{')
        ...     try:
        ...         mj.Optimizer([(0, 1)], checkpoint=folder)
        ...     except mj.CheckpointError as error:
        ...         print('damaged' in str(error))
        True
    """


def local_path(path: str | os.PathLike) -> Path:
    """An absolute path, with `~` as the home folder. A URL is refused, rather than taken for a folder named `gs:`."""
    text = os.fsdecode(path)
    # One slash is enough, since pathlib turns two into one.
    if re.match(r"[A-Za-z][A-Za-z0-9+]+:[/\\]", text):
        raise CheckpointError(
            f"{text} is a URL, and memejax writes only to folders. Mount the bucket and give its path"
        )
    return Path(os.path.expanduser(text)).absolute()


def write_durably(path: Path, contents: bytes | memoryview) -> None:
    with path.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, text: str) -> None:
    """The file holds its old contents or the new ones, whatever happens."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        write_durably(scratch, text.encode())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
