"""Seeing the files that other machines have just made.

A client of NFS, or of a FUSE mount, remembers "no such file" for half a minute or more. So an
absence is believed only once the server has been asked again.
"""

import contextlib
import errno
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


def exists(path: Path) -> bool:
    """Ask the server whether a path exists. If so, every program here sees it from then on."""
    if os.path.lexists(path):
        return True
    if path.parent == path or not exists(path.parent):
        return False
    # NFS promises to check a folder when it is opened, and forgets its absences if it has changed.
    with contextlib.suppress(OSError):
        os.close(os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY))
        # FUSE asks again only about a name that is to be made. Linux never links a folder.
        if sys.platform == "linux":
            os.link(path.parent / "..", path)
    return os.path.lexists(path)


def afresh(read: Callable[[Path], Result], path: Path) -> Result:
    """Read a path, and once more if it wrongly seemed absent or was replaced during the read."""
    try:
        return read(path)
    except OSError as error:
        if not (error.errno == errno.ESTALE or (error.errno == errno.ENOENT and exists(path))):
            raise
    return read(path)
