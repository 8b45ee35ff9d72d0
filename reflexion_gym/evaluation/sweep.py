"""`[sweep]` in a config: one run for each combination of values, in one folder and under one budget."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from reflexion_gym.core.budget import Budget
from reflexion_gym.core.errors import ConfigError, ReflexionWarning, RunFolderError
from reflexion_gym.core.metering import WouldSpend
from reflexion_gym.core.naming import text_hash
from reflexion_gym.core.secrets import is_secret_name
from reflexion_gym.evaluation.config_files import Table, check_config, evaluate_arguments, overridden
from reflexion_gym.evaluation.evaluate import play_and_warn
from reflexion_gym.evaluation.records.folder import lock_folder
from reflexion_gym.evaluation.records.manifest import MANIFEST
from reflexion_gym.evaluation.records.spending import read_spending
from reflexion_gym.evaluation.running.preparing import prepare
from reflexion_gym.evaluation.setting_types import validated
from reflexion_gym.evaluation.settings import RunSpec

Key = tuple[str, ...]

_MOST_RUNS = 1000
_LONGEST_VALUE = 40
_LONGEST_NAME = 255  # as file systems allow
_SHORTENED_NAME = 120
_FOR_ALL_RUNS = ("out", "format", "sweep", "max_cost", "max_tokens_total")


def combinations(file: Table, flags: Table) -> dict[str, Table]:
    """Returns each run's settings, by the name of its folder. A flag narrows a swept setting to its own value."""
    base = {name: value for name, value in file.items() if name != "sweep"}
    swept = {key: _narrowed(key, values, flags) for key, values in _lists(file["sweep"])}
    _require_own_servers(swept.get(("model",), []), base | flags)
    if not swept:
        raise ConfigError("[sweep] is empty. List a setting's values, as in window = [1, 3].")
    runs: dict[str, Table] = {}
    for values in itertools.islice(itertools.product(*swept.values()), _MOST_RUNS + 1):
        settings = base
        for key, value in zip(swept, values, strict=True):
            settings = _with(settings, key, value)
        name = _folder_name(map(_label, swept, values))
        if name.casefold() in map(str.casefold, runs):
            raise ConfigError(f"[sweep] gives the run {name} twice. List each value once.")
        check_config(settings, "[sweep]")
        runs[name] = overridden(settings, flags)
    if len(runs) > _MOST_RUNS:
        raise ConfigError(f"[sweep] gives more than {_MOST_RUNS:,} runs. List fewer values.")
    return runs


def run_sweep(runs: dict[str, Table], out: Path, announce: Callable[[str], None]) -> None:
    """Plays the runs. Even one that the budget never lets start gets a folder, so that tables and reports show it."""
    if (out / MANIFEST).exists():
        raise RunFolderError(f"{out} holds a single run. Choose another out folder for the sweep.")
    arguments: dict[str, Table] = {
        name: evaluate_arguments(settings) | {"out": out / name} for name, settings in runs.items()
    }
    for (name, each), (other, twin) in itertools.combinations(arguments.items(), 2):
        if each | {"out": None} == twin | {"out": None}:
            raise ConfigError(
                f"The runs {name} and {other} would be the same, as a flag or another setting wins over the swept one. "
                "Remove that."
            )
    specs = {name: validated(RunSpec, each) for name, each in arguments.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ReflexionWarning)  # Each run gives them again.
        for spec in specs.values():  # A mistake in the last run must not wait until the others are paid for.
            with contextlib.suppress(WouldSpend):
                prepare(spec, may_spend=False)
    with contextlib.ExitStack() as cleanup:
        out.mkdir(parents=True, exist_ok=True)
        lock_folder(out, cleanup)
        for number, (name, spec) in enumerate(specs.items(), 1):
            announce(f"Run {number} of {len(runs)}: {name}")
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Stopped early")  # Its figures are only this run's share.
                play_and_warn(prepare(spec), _budget_left(spec, out, name))


def _budget_left(spec: RunSpec, out: Path, name: str) -> Budget:
    """Returns what the sweep's other runs have left for this one. Those that are no longer listed count too."""
    budget = Budget(spec.max_cost, spec.max_tokens_total)
    if budget == Budget():
        return budget
    others = {file.parent: read_spending(file.parent) for file in out.glob(f"*/{MANIFEST}") if file.parent.name != name}
    for other, spent in others.items():
        budget.require_prices(spent, other)
    return budget.left_after(others.values())


def _folder_name(labels: Iterable[str]) -> str:
    name = ",".join(sorted(labels))
    return name if len(name) <= _LONGEST_NAME else f"{name[:_SHORTENED_NAME]}-{text_hash(name)}"


def _narrowed(key: Key, values: list[Any], flags: Table) -> list[Any]:
    given: Any = flags
    for name in key:
        given = given.get(name) if isinstance(given, dict) else None
    tables = [value for value in values if isinstance(value, dict) and value.get("spec") == given]
    return values if given is None else tables or [given]


def _require_own_servers(models: list[Any], settings: Table) -> None:
    providers = {(each.get("spec", "") if isinstance(each, dict) else str(each)).partition(":")[0] for each in models}
    shared = settings | (settings["model"] if isinstance(settings.get("model"), dict) else {})
    for name in ("base_url", "api_key_env") if len(providers) > 1 else ():
        if name in shared:
            raise ConfigError(
                f'One {name} cannot serve several providers. Sweep tables: {{spec = "...", {name} = "..."}}.'
            )


def _lists(table: Any, path: Key = ()) -> Iterator[tuple[Key, list[Any]]]:
    if path and path[0] in _FOR_ALL_RUNS:
        raise ConfigError(f"{path[0]} holds for the whole sweep. Move it out of [sweep].")
    if isinstance(table, dict):
        for name, value in table.items():
            yield from _lists(value, (*path, *name.split(".")))
    elif isinstance(table, list) and table and path:
        yield path, table
    else:
        raise ConfigError(f"{'.'.join(('sweep', *path))} must list values, as in [sweep] window = [1, 3].")


def _with(table: Table, key: Key, value: Any) -> Table:
    name, inner = key[0], table.get(key[0], {})
    if name == "model" and isinstance(inner, dict) and isinstance(value, str) and len(key) == 1:
        return table | {name: inner | {"spec": value}}
    if len(key) == 1:
        return table | {name: value}
    if name == "model" and isinstance(inner, str):
        inner = {"spec": inner}
    if not isinstance(inner, dict):
        raise ConfigError(f"[sweep] sets {'.'.join(key)}, but {name} is no table. Write it as one.")
    return table | {name: _with(inner, key[1:], value)}


def _label(key: Key, value: Any) -> str:
    """Returns a setting's part of a folder name, with no address or key in it. It depends on this value alone."""
    if isinstance(value, dict) and "spec" in value:  # A model's server may move before a resume.
        value = {name: each for name, each in value.items() if name not in ("base_url", "api_key_env")}
        value = value["spec"] if len(value) == 1 else value
    whole = value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
    shown = str(value.get("spec", "")) if isinstance(value, dict) else whole
    shown = "" if "://" in shown or is_secret_name(key[-1]) else shown
    plain = re.sub(r"[^\w.+-]+", "-", shown, flags=re.ASCII).strip("-.")[:_LONGEST_VALUE]
    text = plain if plain == whole.replace(":", "-", 1) else f"{plain}-{text_hash(whole)[:6]}".lstrip("-")
    return f"{re.sub(r'[^A-Za-z0-9_.+-]', '-', '.'.join(key))}={text}"
