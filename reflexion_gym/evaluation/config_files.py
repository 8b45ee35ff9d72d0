"""Reading config files and flags, and turning them into the arguments of `evaluate`.

They describe a model by its name and settings, so the `Model` objects are built here.
"""

from __future__ import annotations

import re
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import StrictStr

from reflexion_gym.core.errors import ConfigError, ReflexionWarning
from reflexion_gym.evaluation.setting_types import Count, Number, Whole, validated
from reflexion_gym.evaluation.settings import Flag, RunSpec
from reflexion_gym.models.model import Model
from reflexion_gym.plumbing.files.text import read_text
from reflexion_gym.registry.strategies import RESERVED_NAMES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Table = dict[str, Any]

_FORMAT = 1
_LAST_PROMPT_VERSION = 2
_MAX_BYTES = 1 << 20
_QUESTION_FILES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_CONNECTION = ("base_url", "api_key_env")
_SAMPLING = ("temperature", "max_tokens", "timeout", "max_retries")
_SHORTHANDS = {
    "split": ("env_args", "split"),
    "data": ("env_args", "data"),
    "check": ("env_args", "check"),
    "command": ("agent_args", "command"),
    "evaluator_model": ("models", "evaluator"),
    "env_model": ("models", "env"),
    "reflector_model": ("models", "reflector"),
}


@dataclass(frozen=True, kw_only=True)
class _ModelOptions:
    """The arguments of `Model` that a config or a flag can give."""

    base_url: Annotated[StrictStr | None, Flag(str, "A compatible server, such as http://127.0.0.1:8000/v1.")] = None
    api_key_env: Annotated[StrictStr | None, Flag(str, "The environment variable that holds the key.")] = None
    temperature: Annotated[Number | None, Flag(float, "Fixes the temperature for all trials.")] = None
    max_tokens: Annotated[Count | None, Flag(int, "The most tokens in one reply.")] = None
    timeout: Number | None = None
    max_retries: Annotated[Whole | None, Flag(int, "How often to repeat a call after a temporary error.")] = None
    price: Annotated[
        tuple[Number, Number] | None,
        Flag(tuple[float, float], "US dollars for a million input and output tokens.", "IN OUT"),
    ] = None
    extra_body: Table | None = None


@dataclass(frozen=True, kw_only=True)
class _ModelTable(_ModelOptions):
    """One model, written as a table."""

    spec: StrictStr


@dataclass(frozen=True, kw_only=True)
class CommandSpec(_ModelOptions, RunSpec):
    """The settings of a config file or a command, which are those of `evaluate` and a few short forms."""

    env: StrictStr = ""
    split: Annotated[StrictStr | None, Flag(str, "Which set of tasks to use, such as sample.")] = None
    data: Annotated[StrictStr | None, Flag(str, "A file or folder of tasks.", "PATH")] = None
    check: Annotated[
        StrictStr | None,
        Flag(str, "What grades the answers to a file of questions: exact, number, choice, math, judge or module:name."),
    ] = None
    command: Annotated[
        StrictStr | list[StrictStr] | None, Flag(str, 'A program as the agent, as in "mini -y -t {task}".')
    ] = None
    evaluator_model: Annotated[StrictStr | None, Flag(str, "Another model for the evaluator.")] = None
    env_model: Annotated[StrictStr | None, Flag(str, "Another model for the env, as a judge or a simulated user.")] = (
        None
    )
    reflector_model: Annotated[StrictStr | None, Flag(str, "Another model for the reflector.")] = None


def read_config(path: Path, kind: type[CommandSpec] = CommandSpec) -> Table:
    """Returns the checked settings of a TOML file. `kind` is the class that says which settings there are."""
    try:
        settings: Table = tomllib.loads(read_text(path, max_bytes=_MAX_BYTES))
        if settings.pop("format", _FORMAT) != _FORMAT:
            raise ConfigError(
                f"This version reads format = {_FORMAT}, as a number. Upgrade reflexion_gym, or correct the file."
            )
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. Correct it there.") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    if "sweep" in settings:  # Its keys name the folders of its runs, so only each run's settings are upgraded.
        check_config({name: value for name, value in settings.items() if name != "sweep"}, str(path), kind)
        return settings
    settings = _upgraded(settings)
    check_config(settings, str(path), kind)
    return settings


def _upgraded(settings: Table) -> Table:
    """Returns one run's settings without the two keys that only release 0.1 had, `prompt_version` and `lessons`."""
    upgraded = dict(settings)
    if upgraded.pop("prompt_version", _LAST_PROMPT_VERSION) != _LAST_PROMPT_VERSION:
        message = "The config asks for earlier prompts, and this version has only its own, which it will use."
        warnings.warn(message, ReflexionWarning, stacklevel=1)
    if "lessons" in upgraded and "skill" in upgraded:
        upgraded["arms"] = _arms_with_both(upgraded.get("arms"), upgraded.pop("lessons"), upgraded.pop("skill"))
    if isinstance(arms := upgraded.get("arms"), dict):
        upgraded["arms"] = {
            name: _with_lessons_as_a_skill(arm) if isinstance(arm, dict) else arm for name, arm in arms.items()
        }
    return _with_lessons_as_a_skill(upgraded)


def _with_lessons_as_a_skill(table: Table) -> Table:
    if "lessons" not in table:
        return table
    skill = [table["lessons"], table["skill"]] if "skill" in table else table["lessons"]
    return {name: value for name, value in table.items() if name != "lessons"} | {"skill": skill}


def _arms_with_both(given: Any, lessons: Any, skill: Any) -> Table:
    """Returns the arms that release 0.1 ran for a config with both keys: each with and without either."""
    listed = given if isinstance(given, list) else [given]
    named = given if isinstance(given, dict) else {str(name): name for name in listed}
    arms = {name: arm if isinstance(arm, dict) else {"strategy": arm} for name, arm in named.items()}
    additions = {"skill": skill, "lessons": lessons}
    if given is None:
        arms = {"skill": {"strategy": "retry", "skill": additions.pop("skill")}, "retry": {}}
    for key, path in additions.items():
        for name, arm in list(arms.items()):
            strategy = {"strategy": name} if name in RESERVED_NAMES else {}
            if key not in arm:
                arms.setdefault(f"{name}+{key}", strategy | arm | {key: path, "baseline": name})
    return arms


def check_config(settings: Table, source: str, kind: type[CommandSpec] = CommandSpec) -> None:
    """Raises if a setting is unknown or of the wrong type. The message begins with `source`."""
    try:
        upgraded = _upgraded(settings)
        validated(kind, _with_models(upgraded, lambda table, where: validated(_ModelTable, table, where).spec))
    except ConfigError as error:
        raise ConfigError(f"{source}: {error}") from None


def overridden(file: Table, flags: Table) -> Table:
    """Returns the file's settings with the flags on top. `--arm` picks among the file's arms, or names a strategy."""
    file = _upgraded(file)
    merged = file | flags
    for table in ("env_args", "agent_args", "models"):
        merged[table] = {}
        for source in (file, flags):
            short = {key: source[name] for name, (to, key) in _SHORTHANDS.items() if to == table and name in source}
            merged[table] |= source.get(table, {}) | short
    for source in (file, flags):
        if "command" in source:
            if source.get("agent", "command") != "command":
                raise ConfigError("Give an agent (--agent) or a command (--command), not both.")
            merged["agent"] = flags.get("agent", "command")
    if merged.get("agent") != "command" and "command" in file:  # A flag has chosen another agent.
        del merged["agent_args"]["command"]
    if "arms" in flags and isinstance(file.get("arms"), dict):
        merged["arms"] = {name: file["arms"].get(name, name) for name in flags["arms"]}
    if isinstance(file.get("model"), dict):
        chosen = {"spec": flags.get("model"), **{each.name: flags.get(each.name) for each in fields(_ModelOptions)}}
        merged["model"] = file["model"] | {key: value for key, value in chosen.items() if value is not None}
    return _with_file_as_env({name: value for name, value in merged.items() if name not in _SHORTHANDS})


def _with_file_as_env(settings: Table) -> Table:
    """Returns the settings with a `FunctionEnv`, if their env is a file of questions."""
    env, arguments = settings.get("env", ""), settings["env_args"]
    if not env.lower().removesuffix(".gz").endswith(_QUESTION_FILES) or _names_an_attribute(env):
        return settings
    if "data" in arguments:
        raise ConfigError(f"{env} is the file of questions already. Drop --data, or name an env in its place.")
    if "check" not in arguments:
        raise ConfigError(
            f"Say what grades the answers to {env}: --check exact, number, choice or math, "
            "--check judge with --env-arg rubric=TEXT, or your own function as --check module:name."
        )
    return settings | {"env": "reflexion_gym:FunctionEnv", "env_args": arguments | {"data": env}}


def _names_an_attribute(env: str) -> bool:
    """Returns whether it is `module:attribute`, whose end may look like a file's."""
    return re.fullmatch(r"[\w.]{2,}:[\w.]+", env) is not None


def evaluate_arguments(settings: Table) -> Table:
    """Returns the settings with their models built. Those of the main model's provider share its server by default."""
    settings = dict(settings)
    common = {each.name: settings.pop(each.name) for each in fields(_ModelOptions) if each.name in settings}
    main = common | _as_table(settings.get("model", {}))

    def build(table: Table, where: str) -> Model:
        same_provider = "spec" not in main or table["spec"].partition(":")[0] == main["spec"].partition(":")[0]
        sampling = {key: common[key] for key in _SAMPLING if key in common}
        inherited = dict(main) if table["spec"] == main.get("spec") else sampling
        inherited |= {key: main[key] for key in _CONNECTION if key in main and same_provider}
        if "base_url" in table and where != "model":  # One server's key is not for another.
            inherited.pop("api_key_env", None)
        return Model(**(inherited | table))

    return dict(_with_models(settings, build))


def _with_models(table: Any, convert: Callable[[Table, str], Any], where: str = "") -> Any:
    """Returns the table with each model converted. A value of the wrong type stays, so that validation names it."""

    def model(name: str, value: Any) -> Any:
        return convert(_as_table(value), where + name) if isinstance(value, str | dict) else value

    if not isinstance(table, dict):
        return table
    converted = dict(table)
    for key, value in table.items():
        if key == "model":
            converted[key] = model(key, value)
        elif key == "models" and isinstance(value, dict):
            converted[key] = {role: model(f"models.{role}", each) for role, each in value.items()}
        elif key == "arms" and isinstance(value, dict):
            converted[key] = {name: _with_models(arm, convert, f"arms.{name}.") for name, arm in value.items()}
    return converted


def _as_table(model: str | Table) -> Table:
    return {"spec": model} if isinstance(model, str) else model
