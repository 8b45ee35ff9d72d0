import random
import subprocess
import sys

import pytest

from reflexion_gym.core.call_context import CallContext, Pacer, in_context
from reflexion_gym.plumbing.net.retries import RequestChanged, Retries, TryAgain


class RecordingPacer(Pacer):
    def __init__(self):
        self.waits = []

    def sleep(self, seconds):
        self.waits.append(seconds)


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr("reflexion_gym.plumbing.net.retries._FIRST_WAIT_SECONDS", 1)
    with in_context(CallContext(pacer=(pacer := RecordingPacer()))):
        yield pacer.waits


def raising(*errors):
    """An attempt that raises each error in turn, and then succeeds."""
    left = list(errors)

    def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


def test_waits_double_up_to_a_limit_and_leave_seeded_numbers_alone(waits):
    state = random.getstate()
    assert Retries(7, 60).run(raising(*[TryAgain("busy")] * 7)) == "done"
    assert all(0.75 * most <= wait <= most for wait, most in zip(waits, [1, 2, 4, 8, 16, 30, 30], strict=True))
    assert random.getstate() == state


def test_the_last_failure_is_raised_without_a_further_wait(waits):
    retries = Retries(1, 60)
    with pytest.raises(TryAgain, match="second"):
        retries.run(raising(TryAgain("first"), TryAgain("second")))
    assert (retries.failures, len(waits)) == (2, 1)


def test_the_server_sets_the_wait_unless_it_is_too_long(waits):
    with pytest.raises(TryAgain, match="tomorrow"):
        Retries(9, 60).run(raising(TryAgain("soon", 60), TryAgain("tomorrow", 61)))
    (wait,) = waits
    assert 60 <= wait <= 72


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_other_errors_are_final(error, waits):
    with pytest.raises(error):
        Retries(9, 60).run(raising(error()))
    assert not waits


def test_changed_requests_cost_no_retry_and_have_a_limit(waits):
    assert Retries(0, 60).run(raising(*[RequestChanged()] * 4)) == "done"
    with pytest.raises(RequestChanged):
        Retries(0, 60).run(raising(*[RequestChanged()] * 5))
    assert not any(waits)


def test_work_that_makes_progress_is_not_given_up(waits):
    retries, failing = Retries(1, 60), raising(*[TryAgain("cut")] * 20)

    def attempt():
        retries.note_progress()
        return failing()

    assert retries.run(attempt) == "done"
    assert max(waits) <= 1


def test_tenacity_is_not_imported_before_a_request():
    code = "import sys; from reflexion_gym import Model, evaluate; assert 'tenacity' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
