"""Mathematical equality, by `math-verify` in a process of its own.

That library keeps to its time limits with a signal, which only a main thread gets.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import json
import os
import subprocess
import sys
import threading

from reflexion_gym.core.errors import ServiceError, missing_extra
from reflexion_gym.plumbing.timed_thread import TimeLimitExceeded, within

_TIMEOUT_SECONDS = 60  # The library's own limit cannot interrupt the calculation of a huge power.
_SERVE = """
import json, logging, sys
from math_verify import parse, verify
logging.disable()
def read(text):
    return parse(text if "\\\\boxed" in text or text.count("$") - text.count("\\\\$") > 1 else f"${text}$")
for line in sys.stdin:
    answer, right = json.loads(line)
    print(json.dumps(bool(verify(read(right), read(answer)))), flush=True)
"""


def require_math_verify() -> None:
    if importlib.util.find_spec("math_verify") is None:
        raise missing_extra("math", 'check="math"')


def are_equivalent(answer: str, right: str) -> bool:
    """Returns whether the two are mathematically equal. An answer that takes too long to work out is not."""
    return answer.strip() == right.strip() or _verifier(os.getpid()).ask(answer, right)


class _Verifier:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()

    def ask(self, answer: str, right: str) -> bool:
        with self._lock:
            if self._process is None:
                # In a session of its own, so that Ctrl-C does not end it. It ends with its input.
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _SERVE],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    start_new_session=True,
                )
            process = self._process
            assert process and process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps([answer, right]), file=process.stdin, flush=True)
            try:
                verdict = within(_TIMEOUT_SECONDS, process.stdout.readline)
            except TimeLimitExceeded:
                self._end(process)
                return False
            if not verdict:
                self._end(process)
                raise ServiceError("math-verify ended unexpectedly, so there is no verdict. Check its installation.")
            return bool(json.loads(verdict))

    def _end(self, process: subprocess.Popen[str]) -> None:
        self._process = None
        process.kill()
        process.wait()


@functools.cache
def _verifier(process: int) -> _Verifier:
    """Returns this process's verifier. It is cached by process id, because a forked child needs its own."""
    return _Verifier()
