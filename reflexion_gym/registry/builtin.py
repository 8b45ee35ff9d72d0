"""Everything that ships with the package, by name."""

from reflexion_gym.registry.envs import Recipe, register_env
from reflexion_gym.registry.roles import register_agent, register_evaluator, register_reflector


def register_builtins() -> None:
    register_env(
        "Reflexion-AlfWorld-v0",
        "reflexion_gym.envs.alfworld.env:AlfWorldEnv",
        recipe=Recipe(split="unseen", window=3, max_trials=12, stop_on_loop=True, end_reveals_success=True),
    )
    for name, split in (("HumanEval", "paper"), ("MBPP", "paper"), ("LeetCodeHard", "test")):
        recipe = Recipe(
            split=split, agent="code", evaluator="self-tests", strategy="last-attempt+reflexion", window=1, max_trials=5
        )
        register_env(f"Reflexion-{name}-v0", f"reflexion_gym.envs.code.env:{name}Env", recipe=recipe)

    register_agent("react", "reflexion_gym.agents.react:ReActAgent")
    register_agent("code", "reflexion_gym.agents.code:CodeAgent")
    register_agent("explorer", "reflexion_gym.envs.alfworld.explorer:build")
    register_agent("random", "reflexion_gym.agents.random:build")
    register_agent("human", "reflexion_gym.agents.human:build")

    register_evaluator("ground-truth", "reflexion_gym.evaluators.ground_truth:build")
    register_evaluator("self-tests", "reflexion_gym.envs.code.self_tests:SelfTests")
    register_evaluator("none", "reflexion_gym.evaluators.none:build")

    register_reflector("llm", "reflexion_gym.reflectors.llm:LLMReflector")
    register_reflector("map", "reflexion_gym.envs.alfworld.memory_map:build")
