"""`Episode`: a trial in progress."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from reflexion_gym.core.errors import ConfigError
from reflexion_gym.core.roles import Info
from reflexion_gym.core.trial import EndReason, Step, Trial, Verdict, changed
from reflexion_gym.core.usage import Reply

SuccessTest = Callable[[str, float, Info], bool]
_FromEnv = tuple[str, float, bool, bool, Info]
REPETITION = "repetition"
STOPPED = "(The agent stopped.)"


@dataclass
class Episode:
    """A trial in progress: its opening, with the memory, and the steps so far."""

    opening: Trial
    steps: list[Step] = field(default_factory=list)

    @property
    def prompt(self) -> str:
        """The first observation as the agent gets it, with the memory in front."""
        return self.opening.memory + self.opening.observation

    def info(self, from_env: Info) -> Info:
        """Returns the env's info with the keys that the loop adds."""
        trial = self.opening
        ours = {"task_id": trial.task_id, "step": len(self.steps), "trial": trial.number, "memory": trial.memory}
        return {"instructions": trial.instructions, **from_env, **ours, "passed": False, "task_over": False}

    def record(self, action: str, observation: str, reward: float, info: Info) -> None:
        """Adds one step."""
        step = Step(
            action=str(action),
            command=str(info.get("command", action)),
            observation=observation,
            reward=reward,
            feedback=str(info.get("feedback") or ""),
            trace=action.trace if isinstance(action, Reply) else "",
            understood=None if info.get("understood") is None else bool(info["understood"]),
            cut_off=isinstance(action, Reply) and action.cut_off,
            diff=diff if isinstance(diff := info.get("diff"), str) else "",
            dropped_calls=dropped if isinstance(dropped := info.get("dropped_calls"), int) else 0,
        )
        self.steps.append(step)

    @property
    def is_cut_off(self) -> bool:
        """Whether the model spent its whole limit before it wrote an action, which ends the trial."""
        return bool(self.steps) and self.steps[-1].cut_off and not self.steps[-1].action.strip()

    def stepped(self, action: str, result: _FromEnv, success: SuccessTest | None) -> Trial | None:
        """Adds the env's answer to an action, and returns the trial if that has ended it."""
        observation, reward, terminated, truncated, info = result
        self.record(action, observation, float(reward), info)
        return self.finished(terminated, info, success) if terminated or truncated or self.is_cut_off else None

    def finished(self, terminated: bool, info: Info, success: SuccessTest | None) -> Trial:
        """Returns the trial, with its truth, after the env's last step."""
        if self.is_cut_off:
            return self._trial("cut-off", False)
        last = self.steps[-1]
        if success is not None:
            succeeded = success(last.observation, last.reward or 0.0, info)
        elif "success" in info or "won" in info:
            succeeded = info["success"] if "success" in info else info["won"]
        else:
            raise ConfigError(
                'The env\'s last info has neither "success" nor "won", so the outcome is unknown. '
                "Pass success=, such as success=lambda observation, reward, info: reward > 0."
            )
        if terminated:
            return self._trial("finished", bool(succeeded))
        return self._trial("loop" if info.get("stopped") == REPETITION else "step-limit", bool(succeeded))

    def stopped(self, last: _FromEnv | None, success: SuccessTest | None) -> Trial:
        """Returns the trial of an agent that stopped before the end. `last` is what the env said to that."""
        if last is not None:
            observation, reward, terminated, _, info = last
            self.record(STOPPED, observation, reward, info)
            if terminated:
                return self.finished(terminated, info, success)
        return self._trial("gave-up", False)

    def abandoned(self) -> Trial:
        """Returns the trial, as a judged failure, after a `reset` in the middle of it."""
        return replace(self._trial("abandoned", False), verdict=Verdict(False, 0.0, "The attempt was abandoned."))

    def _trial(self, reason: EndReason, success: bool) -> Trial:
        score = sum(step.reward or 0.0 for step in self.steps)
        return changed(self.opening, steps=tuple(self.steps), end_reason=reason, success=success, score=score)
