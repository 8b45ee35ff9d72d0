"""`--config` files, and turning settings into `evaluate`'s arguments."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from reflexion_gym.core.errors import ConfigError, unknown_name
from reflexion_gym.evaluation.arms import ROLES, Arm
from reflexion_gym.files.text import read_text
from reflexion_gym.models.model import Model

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Settings = dict[str, Any]
Kinds = Mapping[str, tuple[type, ...]]

_FORMAT = 1
_MAX_BYTES = 1 << 20
_TEXT, _WHOLE, _NUMBER, _TABLE, _MODEL = (str,), (int,), (int, float), (dict,), (str, dict)
_KIND_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}
_CONNECTION: Kinds = {"base_url": _TEXT, "api_key_env": _TEXT}
_SAMPLING: Kinds = {"temperature": _NUMBER, "max_tokens": _WHOLE, "timeout": _NUMBER, "max_retries": _WHOLE}
_MAIN_MODEL_ONLY: Kinds = {"price": (list,), "extra_body": _TABLE}
_MODEL_KEYS: Kinds = {"spec": _TEXT, **_CONNECTION, **_SAMPLING, **_MAIN_MODEL_ONLY}
_ROLE_KEYS: Kinds = {
    **dict.fromkeys(ROLES, _TEXT),
    "agent_args": _TABLE,
    "window": _WHOLE,
    "model": _MODEL,
    "models": _TABLE,
}
_ARM_KEYS: Kinds = {**_ROLE_KEYS, "strategy": _TEXT, "reflector_prompt": _TEXT, "lessons": _TEXT}
_TOP_KEYS: Kinds = {
    **_ROLE_KEYS,
    **_CONNECTION,
    **_SAMPLING,
    **_MAIN_MODEL_ONLY,
    **dict.fromkeys(("env", "split", "data", "executor", "out", "cache_dir", "lessons"), _TEXT),
    **dict.fromkeys(("format", "max_trials", "repeats", "seed", "limit", "workers", "max_tokens_total"), _WHOLE),
    "arms": (list, dict),
    "task_ids": (list,),
    "env_args": _TABLE,
    "stop_on_loop": (bool,),
    "max_cost": _NUMBER,
}


def read_config(path: Path) -> Settings:
    try:
        settings: Settings = tomllib.loads(read_text(path, max_bytes=_MAX_BYTES))
        if settings.pop("format", _FORMAT) != _FORMAT:
            raise ConfigError(
                f"This version reads format = {_FORMAT}, as a number. Upgrade reflexion_gym, or correct the file."
            )
        _check_roles(settings, _TOP_KEYS, "")
        for name, arm in settings["arms"].items() if isinstance(settings.get("arms"), dict) else ():
            _check_keys({name: arm}, {name: _TABLE}, "arms.")
            _check_roles(arm, _ARM_KEYS, f"arms.{name}.")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    chosen = {key: settings.pop(key) for key in ("split", "data") if key in settings}
    return {**settings, "env_args": settings.get("env_args", {}) | chosen}


def overridden(file: Settings, flags: Settings) -> Settings:
    """Flags win. `--arm` picks among the file's arms, or names a strategy."""
    merged = file | flags
    for table in ("env_args", "agent_args", "models"):
        merged[table] = file.get(table, {}) | flags.get(table, {})
    if "arms" in flags and isinstance(file.get("arms"), dict):
        merged["arms"] = {name: file["arms"].get(name, {"strategy": name}) for name in flags["arms"]}
    if isinstance(file.get("model"), dict):
        model_flags = {
            ("spec" if key == "model" else key): flags[key] for key in ("model", *_MODEL_KEYS) if key in flags
        }
        merged["model"] = file["model"] | model_flags
    return merged


def evaluate_arguments(settings: Settings) -> Settings:
    """Builds the models and arms. Models of the main model's provider share its server unless they name one."""
    settings = dict(settings)
    common = {key: settings.pop(key) for key in _MODEL_KEYS if key in settings}
    main = common | _as_table(settings.get("model", {}))
    sampling = {key: common[key] for key in _SAMPLING if key in common}

    def build(choice: str | Settings) -> Model:
        table = _as_table(choice)
        inherited = dict(main) if table["spec"] == main.get("spec") else dict(sampling)
        if "spec" not in main or _provider(table) == _provider(main):
            inherited |= {key: main[key] for key in _CONNECTION if key in main}
        if "base_url" in table and table is not settings.get("model"):  # One server's key is not for another.
            inherited.pop("api_key_env", None)
        return Model(**(inherited | table))

    def with_models(table: Settings) -> Settings:
        built: Settings = {"models": {role: build(model) for role, model in table.get("models", {}).items()}}
        return table | built | ({"model": build(table["model"])} if "model" in table else {})

    if isinstance(settings.get("arms"), dict):
        settings["arms"] = {name: Arm(**with_models(arm)) for name, arm in settings["arms"].items()}
    return with_models(settings)


def _as_table(model: str | Settings) -> Settings:
    return {"spec": model} if isinstance(model, str) else model


def _provider(model: Settings) -> str:
    return str(model["spec"]).partition(":")[0]


def _check_roles(table: Settings, kinds: Kinds, where: str) -> None:
    _check_keys(table, kinds, where)
    _check_keys(table.get("models", {}), dict.fromkeys(ROLES, _MODEL), f"{where}models.")
    models = {
        "model": table.get("model"),
        **{f"models.{role}": model for role, model in table.get("models", {}).items()},
    }
    for name, model in models.items():
        if isinstance(model, dict):
            _check_keys(model, _MODEL_KEYS, f"{where}{name}.")
            if "spec" not in model:
                raise ConfigError(f'{where}{name} needs a spec, such as spec = "openai:gpt-4o-mini".')


def _check_keys(table: Settings, kinds: Kinds, where: str) -> None:
    for key, value in table.items():
        if key not in kinds:
            raise unknown_name(f"setting{' in ' + where.rstrip('.') if where else ''}", key, kinds)
        if type(value) not in kinds[key]:
            expected = "a number" if kinds[key] == _NUMBER else " or ".join(_KIND_NAMES[kind] for kind in kinds[key])
            raise ConfigError(f"{where}{key} must be {expected}, not {_KIND_NAMES.get(type(value), 'a date')}.")
