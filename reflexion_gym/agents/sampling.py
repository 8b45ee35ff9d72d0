"""The temperature at which built-in agents sample."""

from __future__ import annotations

from reflexion_gym.core.roles import Info

# At 0, a plain retry would only repeat the trial before it, and so be an unfairly weak baseline.
RETRY_TEMPERATURE = 0.8


def temperature_for(info: Info) -> float | None:
    """Returns the temperature for this trial, or `None` for the model's default, which the first trial usually has.

    A temperature that the user has set on the model overrides the result.
    """
    suggested: float | None = info.get("temperature")
    return suggested or (RETRY_TEMPERATURE if info.get("trial", 1) > 1 else None)
