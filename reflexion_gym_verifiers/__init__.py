"""The commands of verifiers load only top-level packages. This is the one to name."""

from reflexion_gym.integrations.verifiers import ReflexionEnv, ReflexionTaskset

__all__ = ["ReflexionEnv", "ReflexionTaskset"]
