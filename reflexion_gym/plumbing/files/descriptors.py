"""The limit on open files, which connections count against too."""

from __future__ import annotations

import errno
import os
import sys

TOO_MANY_FILES = "This process has too many open files. Use fewer workers, or raise the limit with `ulimit -n`."


def is_out_of_descriptors(error: BaseException) -> bool:
    """Returns whether the error says that too many files are open.

    Args:
        error: Any exception.
    """
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def free_descriptors() -> int:
    """Returns how many more files this process may open."""
    if sys.platform == "win32":  # Its sockets have no such limit.
        return sys.maxsize
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit - len(os.listdir("/dev/fd"))
