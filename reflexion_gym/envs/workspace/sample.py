"""A few small tasks of our own, so that the env runs offline."""

from __future__ import annotations

import functools
import os
import textwrap
from typing import NamedTuple

from reflexion_gym.envs.workspace.task import WorkspaceTask
from reflexion_gym.plumbing.processes.scratch import ScratchFolder


class _Sample(NamedTuple):
    """`fix` is the text to replace in the module, and its replacement. A case is a test's name, a call and a value."""

    instruction: str
    module: str
    code: str
    fix: tuple[str, str]
    visible: tuple[str, str, object]
    hidden: tuple[tuple[str, str, object], ...]


_SAMPLES = {
    "median": _Sample(
        "median() in stats.py is wrong for an even count of numbers. It should then give the mean of the middle two.",
        "stats",
        """\
        def median(numbers):
            ordered = sorted(numbers)
            return ordered[len(ordered) // 2]
        """,
        ("ordered[len(ordered) // 2]", "(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2"),
        ("four_numbers", "median([4, 1, 3, 2])", 2.5),
        (("odd_count", "median([9, 1, 5])", 5), ("even_count", "median([10, 20])", 15)),
    ),
    "slug": _Sample(
        "slug() in titles.py must give lower-case words joined by single hyphens, whatever the spaces and punctuation.",
        "titles",
        """\
        import re


        def slug(title):
            return title.replace(" ", "-")
        """,
        ('title.replace(" ", "-")', '"-".join(re.findall("[a-z0-9]+", title.lower()))'),
        ("capitals", "slug('Big News')", "big-news"),
        (("punctuation", "slug('Wait, what?')", "wait-what"), ("outer_spaces", "slug('  top  10 ')", "top-10")),
    ),
    "pages": _Sample(
        "page_count() in paging.py loses the last page when that is not full. Fix it. No items still take one page.",
        "paging",
        """\
        def page_count(items, per_page):
            return items // per_page
        """,
        ("items // per_page", "max(1, -(-items // per_page))"),
        ("last_page_not_full", "page_count(11, 5)", 3),
        (("last_page_full", "page_count(10, 5)", 2), ("no_items", "page_count(0, 5)", 1)),
    ),
    "clock": _Sample(
        "clock() in times.py shows 65 seconds as 1:5. Make it 1:05, and from an hour on 1:00:00.",
        "times",
        """\
        def clock(seconds):
            minutes, seconds = divmod(seconds, 60)
            return f"{minutes}:{seconds}"
        """,
        (
            'return f"{minutes}:{seconds}"',
            "hours, minutes = divmod(minutes, 60)\n"
            '    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"',
        ),
        ("short_seconds", "clock(65)", "1:05"),
        (("under_a_minute", "clock(7)", "0:07"), ("over_an_hour", "clock(3725)", "1:02:05")),
    ),
}


def sample_tasks() -> dict[str, WorkspaceTask]:
    return _written(os.getpid())[0]


@functools.cache
def _written(process: int) -> tuple[dict[str, WorkspaceTask], ScratchFolder]:
    scratch, tasks = ScratchFolder(), {}
    for name, sample in _SAMPLES.items():
        source, answer, code = scratch.path / name, scratch.path / f"{name}.py", textwrap.dedent(sample.code)
        source.mkdir()
        (source / f"{sample.module}.py").write_text(code)
        (source / "test_visible.py").write_text(_tests(sample.module, sample.visible))
        (source / "test_hidden.py").write_text(_tests(sample.module, sample.visible, *sample.hidden))
        answer.write_text(code.replace(*sample.fix))
        tasks[f"sample/{name}"] = WorkspaceTask(
            instruction=sample.instruction,
            source=source,
            check="{python} -m unittest test_hidden",
            visible_check="{python} -m unittest test_visible",
            hidden=("test_hidden.py",),
            reference={f"{sample.module}.py": str(answer)},
        )
    return tasks, scratch


def _tests(module: str, *cases: tuple[str, str, object]) -> str:
    tests = (
        f"    def test_{name}(self):\n        self.assertEqual({module}.{call}, {value!r})\n"
        for name, call, value in cases
    )
    return f"import unittest\n\nimport {module}\n\n\nclass Tests(unittest.TestCase):\n" + "\n".join(tests)
