"""The package to name in the commands of verifiers, which load only top-level packages.

Its code is in `reflexion_gym.integrations.verifiers`.
"""

from reflexion_gym.integrations.verifiers import ReflexionEnv, ReflexionTaskset

__all__ = ["ReflexionEnv", "ReflexionTaskset"]
