"""Running a Rust program. It is compiled with the tests' arguments only, and its results are compared outside."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.envs.code.sandbox.host import Finished, Limits, run_confined
from reflexion_gym.envs.code.sandbox.paths import library_paths, readable
from reflexion_gym.envs.code.sandbox.report import WRONG, Failure, Report, failure_of_early_end
from reflexion_gym.envs.code.sandbox.rust_checks import Check

# The program keeps its line numbers, and may have a main of its own.
_DRIVER = """\
mod solution {{ {program}
{imports} pub fn run_the_checks() {{
{calls}
}} }}
pub fn report(call: &mut dyn FnMut() -> String) {{
    use std::{{io::Write, os::fd::FromRawFd, panic}};
    let line = match panic::catch_unwind(panic::AssertUnwindSafe(call)) {{
        Ok(value) => format!("returned {{}}\\n", value.replace('\\n', " ")),
        Err(cause) => {{
            let text = cause.downcast_ref::<String>().map(String::as_str);
            format!("panicked {{:?}}\\n", text.or(cause.downcast_ref::<&str>().copied()).unwrap_or(""))
        }}
    }};
    let _ = std::mem::ManuallyDrop::new(unsafe {{ std::fs::File::from_raw_fd(3) }}).write_all(line.as_bytes());
}}
fn main() {{ solution::run_the_checks() }}
"""
_FLAGS = ("-", "--edition=2021", "--crate-name=solution", "--cap-lints=allow", "--color=never", "-Ccodegen-units=1")
_BINARY = "./solution"
_TOOLS = ("/usr/bin", "/usr/libexec", "/bin")
_LONGEST_RESULT = 1 << 20
_SHOWN = 300
_ERRORS_SHOWN = 2000


def run_rust(program: str, checks: Sequence[Check], *, preamble: str, limits: Limits) -> Report:
    finished = _compile(program, checks, preamble, limits, ["-o", _BINARY], run=[_BINARY])
    if len(finished.causes) == 1:
        return Report(_compile_failure(finished), [])
    lines = finished.results.split("\n")[:-1]
    results = [_judge(check, line) for check, line in zip(checks, lines, strict=False)]
    if len(results) < len(checks):
        out_of_memory = finished.causes[1] == "crash" and "memory allocation of" in finished.output
        results.append(failure_of_early_end("memory" if out_of_memory else finished.causes[1], limits))
    return Report(None, results)


def compiles(program: str, statements: Sequence[str], *, preamble: str) -> list[bool]:
    """For each statement, whether it is well typed beside the program. Nothing is run."""
    checks = [Check(statement, "()", None) for statement in statements]
    if _compile(program, checks, preamble, Limits(), ["--emit=metadata"], run=None).causes == [""]:
        return [True] * len(statements)
    return [len(statements) > 1 and compiles(program, [each], preamble=preamble)[0] for each in statements]


@functools.cache
def toolchain() -> dict[str, Any]:
    rustc, linker = shutil.which("rustc"), shutil.which("cc")
    try:
        sysroot = Path(subprocess.check_output([rustc or "rustc", "--print", "sysroot"], text=True, cwd="/").strip())
    except (OSError, subprocess.CalledProcessError):
        raise ConfigError('language="rust" needs a working rustc on PATH. Install it from https://rustup.rs.') from None
    if linker is None:
        raise ConfigError('language="rust" needs the C linker cc on PATH. Install gcc or clang.')
    # rustup's stand-in for rustc would read the user's home folder.
    real = sysroot / "bin" / "rustc"
    prefix = Path(linker).resolve().parents[1]
    own = [sysroot / "bin", sysroot / "lib", *(prefix / name for name in ("bin", "lib", "libexec"))]
    return {
        "rustc": str(real if real.exists() else rustc),
        "path": os.pathsep.join([os.path.dirname(linker), os.defpath]),
        "compiler_paths": sorted({*library_paths(), *readable([*_TOOLS, *own])}),
        "binary_paths": library_paths(),
    }


@functools.cache
def require_rust() -> None:
    """Raises if `rustc` does not work in the sandbox. Otherwise every program would seem not to compile."""
    finished = _compile("", [], "", Limits(), ["-o", _BINARY], run=[_BINARY])
    if finished.causes != ["", ""]:
        raise ConfigError(f"rustc does not work inside the sandbox: {finished.output[-300:]} Use rustup's toolchain.")


def _compile(
    program: str, checks: Sequence[Check], preamble: str, limits: Limits, flags: list[str], run: list[str] | None
) -> Finished:
    calls = "\n".join(
        f'{check.setup}crate::report(&mut || ::std::format!("{{:?}}", {check.call}));' for check in checks
    )
    # Through a glob, the task's imports yield to the program's own.
    imports = f"mod given {{ {re.sub(r'(?m)^use ', 'pub use ', preamble)} }} use self::given::*;"
    tools = toolchain()
    request = {"kind": "rust", **tools, "compile": [tools["rustc"], *_FLAGS, *flags], "run": run}
    return run_confined(request, _DRIVER.format(program=program, imports=imports, calls=calls), limits)


def _compile_failure(finished: Finished) -> Failure:
    if finished.causes != ["exit"]:
        return Failure("exceeded the compiler's limits on time or memory")
    errors = re.split(r"\n(?:error: aborting due to|For more information about|Some errors have)", finished.output)[0]
    return Failure("does not compile", errors.replace("<anon>", "solution.rs")[:_ERRORS_SHOWN].strip())


def _judge(check: Check, line: str) -> Failure | None:
    status, _, value = line.partition(" ")
    if status == "panicked":
        return Failure("panicked", value[:_SHOWN])
    if status == "returned" and len(value) <= _LONGEST_RESULT and check.accepts(value):
        return None
    return Failure(WRONG, f"returned {value[:_SHOWN]}")
