"""Pins the public names, signatures and flags. `python -m tests.test_public_surface` records them anew."""

import dataclasses
import inspect
from pathlib import Path

import gymnasium as gym
import typer

import reflexion_gym
from reflexion_gym import agents, envs, registry, strategies, testing, wrappers
from reflexion_gym.cli.main import app
from reflexion_gym.envs.vector import make_vector
from reflexion_gym.registry.loading import load_attribute
from reflexion_gym.registry.roles import _factories

PINNED = Path(__file__).with_name("public_surface.txt")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def describe(name, thing):
    if isinstance(thing, type) and issubclass(thing, BaseException):
        yield f"{name} is {', '.join(base.__name__ for base in thing.__bases__)}"
        return
    yield name + signature(thing)
    if isinstance(thing, type):
        fields = {field.name for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else set()
        for attribute, value in sorted(vars(thing).items()):
            if not attribute.startswith("_") and attribute not in {*fields, *getattr(thing, "_fields", ())}:
                is_method = inspect.isfunction(value) or isinstance(value, classmethod)
                yield f"{name}.{attribute}{signature(getattr(thing, attribute)) if is_method else ''}"


def surface():
    for module in (reflexion_gym, agents, strategies, testing):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for module in (envs, registry, wrappers):
        yield from (f"{module.__name__}.{name}" for name in sorted(module.__all__))
    for env_id, spec in sorted(gym.registry.items()):
        if env_id.startswith("Reflexion-"):
            yield env_id + signature(load_attribute(spec.entry_point))
    yield "gym.make_vec" + signature(make_vector)
    for role, factories in _factories.items():
        yield from (
            f"{role} {name}" for name, factory in sorted(factories.items()) if str(factory).startswith("reflexion_gym.")
        )
    yield from flags("reflexion-gym", typer.main.get_command(app))


def flags(program, group):
    for name, command in group.commands.items():
        yield from (f"{program} {name} {'/'.join(each.opts + each.secondary_opts)}" for each in command.params)
        if hasattr(command, "commands"):
            yield from flags(f"{program} {name}", command)


def test_the_public_surface_is_as_pinned():
    assert list(surface()) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
