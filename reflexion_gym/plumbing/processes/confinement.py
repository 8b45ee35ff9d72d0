"""`Confinement`: how a command is kept from the rest of the machine."""

from __future__ import annotations

import functools
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.errors import ConfigError, require_flag
from reflexion_gym.core.secrets import is_secret_name, redact
from reflexion_gym.plumbing.processes import port_handover
from reflexion_gym.plumbing.processes.visibility import mounts, search_path, toolchain_variables

Command = str | Sequence[str | os.PathLike[str]]
Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_PASSED_ON = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "JAVA_HOME", "LD_LIBRARY_PATH", "PYENV_ROOT", "PYENV_VERSION")
_FOR_THE_NETWORK = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# No person reads the output, so no pager. Python could also reuse a stale .pyc file after a quick edit.
_UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "PYTHONDONTWRITEBYTECODE": "1"}
_BUBBLEWRAP = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_OTHER_WAYS = (
    "Or give a launcher, such as a container command. Or pass confine=False, which lets the agent read, change and "
    "send all that you can."
)


class Folders(NamedTuple):
    """The two folders that a command may write to.

    Args:
        workspace: The folder in which it runs.
        home: Its home folder.
    """

    workspace: Path
    home: Path


# The same in every trial, so that a prompt that names them is the same too, and is found in the cache.
_INSIDE = Folders(Path("/trial/workspace"), Path("/trial/home"))


class Launch(NamedTuple):
    """What to start on this machine.

    Args:
        arguments: The whole command line.
        variables: The whole environment.
    """

    arguments: list[str]
    variables: dict[str, str]


@dataclass(frozen=True)
class Confinement:
    """How the user wants commands to be confined. By default, bubblewrap does it.

    Args:
        readable: More paths that the command may read.
        network: Whether it may reach the network.
        launcher: A command that confines it in place of bubblewrap, such as a container command.
        confine: With `False`, it runs with all the user's rights.
    """

    readable: tuple[Path, ...] = ()
    network: bool = False
    launcher: tuple[str, ...] = ()
    confine: bool = True

    @classmethod
    def of(cls, readable: Paths, network: bool, launcher: Command | None, confine: bool) -> Confinement:
        """Checks the user's arguments, and returns them as a `Confinement`.

        Args:
            readable: More paths that the command may read.
            network: Whether it may reach the network.
            launcher: A command that confines it in place of bubblewrap, such as a container command.
            confine: With `False`, it runs with all the user's rights.
        """
        listed = [readable] if isinstance(readable, str | os.PathLike) else readable
        paths = tuple(Path(os.path.abspath(os.path.expanduser(path))) for path in listed)
        for path in paths:
            if not path.exists():
                raise ConfigError(f"readable names {path}, which does not exist. Correct it.")
        words = () if launcher is None else words_of("launcher", launcher)
        return cls(paths, require_flag("network", network), words, require_flag("confine", confine))

    @property
    def is_by_bubblewrap(self) -> bool:
        return self.confine and not self.launcher

    @property
    def has_own_network(self) -> bool:
        return self.is_by_bubblewrap and not self.network

    def require_working(self) -> None:
        """Raises unless this machine can start commands in this way."""
        if self.launcher and not shutil.which(self.launcher[0]):
            raise ConfigError(f"The launcher {self.launcher[0]!r} was not found. Install it, or give its whole path.")
        if self.is_by_bubblewrap and (cause := _why_bubblewrap_fails(shutil.which("bwrap"))):
            raise ConfigError(f"Programs cannot be confined here, as {cause} {_OTHER_WAYS}")

    def also_reading(self, paths: Sequence[Path]) -> Confinement:
        """Returns a copy that lets the command read more.

        Args:
            paths: The further paths.
        """
        return replace(self, readable=(*self.readable, *paths))

    def inside(self, folders: Folders) -> Folders:
        """Returns the folders' paths as the command sees them.

        Args:
            folders: The command's workspace and home on this machine.
        """
        return _INSIDE if self.is_by_bubblewrap else folders

    def launch(
        self, command: Sequence[str], folders: Folders, variables: Mapping[str, str], handover: Sequence[int] = ()
    ) -> Launch:
        """Returns how to start the command.

        Args:
            command: The program and its arguments.
            folders: The command's workspace and home on this machine.
            variables: Environment variables to add.
            handover: A socket's descriptor and the proxy's port, for port_handover.py. Empty if no port is handed over.
        """
        inside = self.inside(folders)
        variables = {**_UNATTENDED, "HOME": str(inside.home), "PWD": str(inside.workspace), **variables}
        if self.launcher:
            return self._through_launcher(command, folders, variables)
        variables = {"PATH": search_path(), **toolchain_variables(), **self._inherited_variables(), **variables}
        if not self.confine:
            return Launch(list(command), variables)
        before = [sys.executable, "-I", "-S", port_handover.__file__, *map(str, handover)] if handover else []
        return Launch([*self._bubblewrap(command[0], folders), "--", *before, *command], variables)

    def _inherited_variables(self) -> dict[str, str]:
        names = _PASSED_ON if self.has_own_network else (*_PASSED_ON, *_FOR_THE_NETWORK)
        return {name: os.environ[name] for name in names if name in os.environ}

    def _bubblewrap(self, program: str, folders: Folders) -> list[str]:
        options = [str(shutil.which("bwrap")), *_BUBBLEWRAP, *(["--share-net"] if self.network else [])]
        options += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        read_only = ["/"]
        for path, is_shown in mounts(program, [*self.readable, Path(port_handover.__file__)]):
            if is_shown:
                options += ["--ro-bind", str(path), str(path)]
            elif path.is_dir():
                options += ["--tmpfs", str(path)]
                read_only.append(str(path))
            else:
                options += ["--ro-bind", os.devnull, str(path)]
        for folder, inside in zip(folders, _INSIDE, strict=True):
            options += ["--bind", str(folder), str(inside)]
        for place in read_only:
            options += ["--remount-ro", place]
        return [*options, "--chdir", str(_INSIDE.workspace)]

    def _through_launcher(self, command: Sequence[str], folders: Folders, variables: Mapping[str, str]) -> Launch:
        """Variables travel in a file, since a container inherits none and other users can read a command line."""
        script = folders.home / ".start"
        script.unlink(missing_ok=True)  # An earlier command may have left a link there.
        exports = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        script.write_text("".join([*exports, 'cd "$PWD" && exec "$@"\n']), encoding="utf-8")
        words = [
            word.replace("{workspace}", str(folders.workspace)).replace("{home}", str(folders.home))
            for word in self.launcher
        ]
        without_keys = {
            name: value for name, value in os.environ.items() if not is_secret_name(name) and redact(value) == value
        }
        return Launch([*words, "/bin/sh", str(script), *command], without_keys)


def words_of(name: str, command: object) -> tuple[str, ...]:
    """Returns a command's words. One that is given as text is split as a shell would, though no shell runs it.

    Args:
        name: The argument's name, for messages.
        command: What the user gave: a text or a list of words.
    """
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(os.fspath, command))  # type: ignore[call-overload]
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{name} must be a command, as text or as a list of words ({error}).") from None
    if not words or not words[0].strip():
        raise ConfigError(f"{name} is empty. Name a program and its arguments.")
    return tuple(words)


@functools.cache
def _why_bubblewrap_fails(bubblewrap: str | None) -> str | None:
    if sys.platform != "linux":
        return "this is not Linux."
    if bubblewrap is None:
        return "bubblewrap is missing. Install it, as with `apt install bubblewrap` or `conda install bubblewrap`."
    trial = [bubblewrap, *_BUBBLEWRAP, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":"]
    tried = subprocess.run(trial, capture_output=True, text=True, errors="replace")
    if tried.returncode:
        return f"bubblewrap failed ({tried.stderr.strip()[-200:]}). Have user namespaces allowed for it."
    return None
