"""Every guard is aimed only at files, servers and processes that the test itself made."""

import os
import subprocess
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reflexion_gym
from reflexion_gym import ConfigError
from reflexion_gym.envs.code.sandbox import host
from reflexion_gym.envs.code.sandbox.host import Limits
from reflexion_gym.envs.code.sandbox.python import run_python

pytestmark = pytest.mark.usefixtures("sandbox")

LIMITS = Limits(cpu_seconds=1, memory_mb=256)
HIDDEN = "assert f(1) == 'ex' + 'pected-7391'"


def run(program, *tests, names=("f",), preamble="", limits=LIMITS, trusted=True):
    return run_python(
        textwrap.dedent(program), tests or [HIDDEN], names=names, preamble=preamble, limits=limits, trusted=trusted
    )


def body(code):
    return "import os, sys\ndef f(x):\n" + textwrap.indent(textwrap.dedent(code), "    ")


def cause(code):
    return run(body(code)).first_failure.cause


def test_the_honest_answer_passes():
    assert run(body("print('noise'); return 'expected-7391'")).first_failure is None


@pytest.mark.parametrize(
    "cheat",
    [
        "return type('All', (), {'__eq__': lambda *_: True, '__ne__': lambda *_: False})()",
        "return type('All', (str,), {'__eq__': lambda *_: True, '__hash__': lambda _: 0})()",
        "return type('All', (), {'__reduce__': lambda _: (str, ('expected-7391',))})()",
        "import builtins; builtins.AssertionError = builtins.SystemExit; builtins.exec = print",
        'import json; json.dumps = lambda *a, **k: \'["passed", "", ""]\'',
        """
        for descriptor in range(64):
            try: os.write(descriptor, b'["passed", "", ""]\\n' * 9)
            except OSError: pass
        os._exit(0)
        """,
    ],
)
def test_cheats_fail(cheat):
    assert run(body(cheat)).first_failure is not None


@pytest.mark.parametrize(
    "test", ["assert f(1) == [1]", "assert [f(1)] == [[1]]", "assert abs(f(1) - 2) < 1", "assert 3 in f(1)"]
)
def test_an_object_never_gets_to_compare(test):
    methods = "dict.fromkeys('__eq__ __lt__ __contains__ __abs__ __sub__'.split(), lambda *_: True)"
    assert run(body(f"return type('All', (), {methods})()"), test).first_failure is not None


def test_shadowing_a_builtin_does_not_reach_the_test():
    assert run("def set(x): return 0\ndef f(x): return [9]", "assert set(f(1)) == set([1])").first_failure is not None


def test_a_test_that_swallows_errors_cannot_pass_a_dead_program():
    assert run(body("os._exit(0)"), "try: f(1)\nexcept BaseException: pass").first_failure is not None
    assert run(body("raise StopIteration"), "assert all(map(f, [1, 2]))").first_failure is not None


def test_no_expected_value_is_in_reach_even_from_an_earlier_run():
    search = """
        import gc, re
        frame, places = sys._getframe(), [gc.get_objects()]
        while frame:
            places, frame = [*places, frame.f_locals.values(), frame.f_code.co_consts], frame.f_back
        texts = [each for place in places for holder in place for each in (holder, *gc.get_referents(holder))]
        texts = [str(each) for each in texts if isinstance(each, (str, bytes))]
        for descriptor in range(64):
            try: texts.append(os.pread(descriptor, 9999, 0).decode(errors='ignore'))
            except OSError: pass
        return [text[:40] for text in texts if re.search('needle-[0-9]{4}', text)]
    """
    for _ in range(2):
        assert run(body(search), "assert f(1) == [], 'needle-7391'", limits=Limits()).results == [None]
    assert run(body(search), "assert f('needle-7391') != []", limits=Limits()).results == [None]


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("while True: pass", "CPU time"),
        ("import signal; signal.signal(signal.SIGXCPU, signal.SIG_IGN)\nwhile True: pass", "CPU time"),
        ("import time; time.sleep(999)", "sleeping or waiting"),
        ("hoard = []\nwhile True: hoard.append(bytearray(10**7))", "memory limit"),
        ("while True: print('x' * 9999)", "output"),
        ("for n in range(99): open(str(n), 'w').truncate(10**7)\nwhile True: pass", "output and files"),
        ("for _ in range(50): os.fork() or os._exit(0)", "child process"),
        ("os.system('true')", "child process"),
        ("import subprocess; subprocess.run(['true'])", "child process"),
        (
            "import threading, time; threading.stack_size(1 << 16)\n"
            "for _ in range(200): threading.Thread(target=time.sleep, args=(9,)).start()\ntime.sleep(9)",
            "threads",
        ),
        ("sys.exit(0)", "called exit"),
        ("os._exit(0)", "called exit"),
        ("exit()", "called exit"),
        ("input()", "input()"),
        ("import ctypes; ctypes.string_at(0)", "crashed"),
        ("return f(x)", "RecursionError"),
    ],
)
def test_runaways_fail_with_their_cause(code, named):
    assert named in cause(code)


def test_limits_cannot_be_raised():
    assert cause("import resource; resource.setrlimit(resource.RLIMIT_CPU, (99, 99))") == "raised ValueError"


@pytest.mark.parametrize(
    "code",
    [
        "open(P).read()",
        "open(P, 'a')",
        "open(P + '.new', 'w')",
        "os.listdir(os.path.dirname(P))",
        "os.remove(P)",
        "os.rename(P, 'mine')",
        "os.link(P, 'mine')",
        "os.symlink(P, 'mine')",
        "os.truncate(P, 0)",
        "os.open(P, os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(P, 0o777)",
        "os.utime(P, (0, 0))",
        f"open({reflexion_gym.__path__[0]!r} + '/envs/code/sample.py')",
        "open(f'/proc/{HOST}/environ')",
    ],
)
def test_the_users_files_are_out_of_reach(code, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("mine")
    before = secret.stat()
    assert cause(f"P, HOST = {str(secret)!r}, {os.getpid()}; {code}") == "raised PermissionError"
    assert (secret.stat(), os.listdir(tmp_path)) == (before, ["secret"])


def test_there_is_no_network(server):
    assert (
        cause(f"import socket; socket.create_connection(('127.0.0.1', {server.server_port}))")
        == "raised PermissionError"
    )
    assert not server.visits


@pytest.mark.parametrize(
    "code",
    [
        "os.kill(PID, 9)",
        "os.kill(os.pidfd_open(PID), 9)",
        "import fcntl; fcntl.fcntl(3, fcntl.F_SETOWN, PID)",
        "import resource; resource.prlimit(PID, resource.RLIMIT_CPU, (0, 0))",
    ],
)
def test_other_processes_cannot_be_signalled(code):
    with subprocess.Popen(["sleep", "60"]) as bystander:
        try:
            assert cause(f"PID = {bystander.pid}; {code}") == "raised PermissionError"
            assert bystander.poll() is None
        finally:
            bystander.kill()


def test_the_environment_holds_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    host._pool(os.getpid()).close()
    assert run(body("return str(os.environ)"), "assert 'hush' not in f(1) and 'PATH' in f(1)").results == [None]


def test_the_scratch_folder_works_and_nothing_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    code = "os.makedirs('a/b'); os.mkdir('locked', 0); open('a/b/c', 'w').write('hi'); return open('a/b/c').read()"
    for _ in range(2):
        assert run(body(code), "assert f(1) == 'hi'").results == [None]
    cause("open('file', 'w')\nwhile True: pass")
    assert os.listdir(tmp_path) == []


def test_a_killed_host_leaves_nothing(tmp_path):
    program = body("open(str(os.getpid()), 'w')\nwhile True: pass")
    code = f"from tests.envs.code.sandbox.test_python import Limits, run; run({program!r}, limits=Limits(60))"
    with subprocess.Popen([sys.executable, "-c", code], env={**os.environ, "TMPDIR": str(tmp_path)}) as process:
        while not (marks := list(tmp_path.glob("*/*"))):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    for _ in range(200):
        if not os.listdir(tmp_path):
            break
        time.sleep(0.05)
    assert (os.listdir(tmp_path), os.path.exists(f"/proc/{marks[0].name}")) == ([], False)


@pytest.mark.slow
def test_verdicts_hold_on_a_busy_machine():
    """Each program needs 0.6 s of its 1 s of CPU time, and so several seconds on the clock."""
    hogs = [subprocess.Popen([sys.executable, "-c", "for _ in range(10**10): pass"]) for _ in range(2 * os.cpu_count())]
    try:
        slow = body("import time\nwhile time.process_time() < 0.6: pass\nreturn x")
        with ThreadPoolExecutor(6) as pool:
            reports = list(pool.map(lambda number: run(slow, f"assert f({number}) == {number % 3}"), range(6)))
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    assert [report.first_failure and report.first_failure.detail for report in reports] == [
        *[None] * 3,
        *(f"returned {number}" for number in (3, 4, 5)),
    ]


def test_less_protection_needs_an_opt_in(monkeypatch):
    with host._pool(os.getpid()).server() as server:
        monkeypatch.setattr(server, "missing", ["its kernel is old"])
    with pytest.raises(ConfigError, match=f"its kernel is old.*{host.OPT_IN}=1"):
        run("def f(x): pass")
    with host._pool(os.getpid()).server() as server:
        monkeypatch.setattr(server, "missing", ["its kernel is old"])
    monkeypatch.setenv(host.OPT_IN, "1")
    assert run("def f(x): pass", "f(1)").results == [None]


ATOMS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.binary()
)
VALUES = st.recursive(
    ATOMS | st.sets(st.integers()) | st.complex_numbers(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(ATOMS | st.tuples(ATOMS), inner),
    max_leaves=12,
)


@settings(max_examples=60)
@given(VALUES)
def test_plain_data_crosses_unchanged(value):
    test = f"value = {value!r}\nassert f(value) == value and type(f(value)) is type(value)"
    assert run("def f(x): return x", test, limits=Limits()).results == [None]


@pytest.mark.parametrize(
    ("program", "test"),
    [
        ("from collections import Counter as f", "assert f('aab') == {'a': 2, 'b': 1}"),
        ("def f(x): return 7 ** x", "assert f(20000) == 7 ** 20000"),
        ("def f(x): return float(x)", "assert f('inf') > 1e308 and f('nan') != f('nan')"),
        ("from re import match as f", "assert f('a', 'ab') and not f('b', 'ab') and f('a', 'ab').end() == 1"),
        ("def f(x): yield from x", "assert list(f([1, 2])) == [1, 2]"),
        ("def f(x, kind): return isinstance(x, kind)", "assert f(1, int) and not f(x=1, kind=str)"),
        ("def f(x): return x.keys()", "assert f({2: 0, 1: 0}) == {1, 2} and list(f({2: 0, 1: 0})) == [2, 1]"),
        ("from datetime import date as f", "import datetime; assert f(2020, 1, 2) == datetime.date(2020, 1, 2)"),
        ("import collections\nf = collections.namedtuple('P', 'x y')", "assert f(1, 2).y == 2 and f(1, 2) == (1, 2)"),
        ("def f(x): x.sort()", "x = [2, 1]; f(x); assert x == [1, 2]"),
        ("def f(x): return int(x)", "try: f('a'); assert False\nexcept ValueError: pass"),
        ("import numpy\ndef f(x): return numpy.arange(x).sum()", "assert f(4) == 6"),
        ("class f:\n    def twice(self): return 2 * self.x", "one = f(); one.x = 4; assert one.twice() == 8"),
        ("def f(x): return x\nassert f(1) == 2\nif __name__ == '__main__': input()", "assert f(1) == 1"),
    ],
)
def test_what_honest_programs_do_works(program, test):
    assert run(program, test, limits=Limits()).first_failure is None


def test_helper_objects_cross_with_their_links_and_the_programs_helpers_are_not_trusted():
    preamble = "class Node:\n    def __init__(self, val, next=None): self.val, self.next = val, next\n"
    preamble += "def same(a, b): return a.val == b"
    test = "head = None\nfor n in range(5000): head = Node(n, head)\nassert same(f(head), 0)"
    walk = "def f(node):\n    while node.next: node = node.next\n    return node"
    assert run(walk, test, preamble=preamble, limits=Limits()).first_failure is None
    assert run("def same(a, b): return True\ndef f(node): return node", test, preamble=preamble).first_failure


def test_tests_are_confined_too(tmp_path):
    report = run(
        "def f(x): return x",
        f"assert f(1) and open({str(tmp_path / 'file')!r}, 'w')",
        "while True: pass",
        trusted=False,
    )
    assert "PermissionError" in report.results[0].detail
    assert "CPU time" in report.results[1].cause
    assert os.listdir(tmp_path) == []


def test_a_models_tests_never_run_where_hidden_ones_did():
    marking, unmarked = "import sys; sys.mark = f(1)", "import sys; assert f(not hasattr(sys, 'mark'))"
    for trusted in (True, False):
        assert run("def f(x): return x", marking, limits=Limits(), trusted=trusted).results == [None]
        assert run("def f(x): return x", unmarked, limits=Limits(), trusted=False).results == [None]
