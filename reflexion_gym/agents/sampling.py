"""The temperature at which built-in agents sample."""

from __future__ import annotations

from reflexion_gym.core.roles import Info

# Above zero, or a retry would repeat the trial before it and be a straw man.
RETRY_TEMPERATURE = 0.8


def temperature_for(info: Info) -> float | None:
    """Trial 1 leaves it to the model. A temperature that the user fixed on the model wins over this one."""
    suggested: float | None = info.get("temperature")
    return suggested or (RETRY_TEMPERATURE if info.get("trial", 1) > 1 else None)
