"""`reflexion-gym learn`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from reflexion_gym.cli import options
from reflexion_gym.cli.dry_run import DryRun, Pilot, print_plans, require_no_pilot
from reflexion_gym.cli.output import NOT_SAVED, exit_status, printable, resumable, say
from reflexion_gym.cli.report import add_learning_report
from reflexion_gym.cli.setting_flags import OptionalEnv, add_flags, flags_of, given_settings, out_folder, require_env
from reflexion_gym.core.errors import ConfigError
from reflexion_gym.evaluation.config_files import CommandSpec, evaluate_arguments, overridden, read_config
from reflexion_gym.evaluation.setting_types import validated
from reflexion_gym.learning.dry_run import plan_of_learning
from reflexion_gym.learning.learn import learn as learn_skill
from reflexion_gym.learning.record import SKILL_FOLDER
from reflexion_gym.learning.settings import LearnSettings, LearnSpec
from reflexion_gym.strategies.skills.file_format import DIFF, require_room_for_a_skill
from reflexion_gym.strategies.skills.labels import name_from


@dataclass(frozen=True, kw_only=True)
class _LearnCommandSpec(LearnSettings, CommandSpec):
    """The settings of this command, and of its config file."""


_FLAGS = flags_of(_LearnCommandSpec, without=("shuffle",))


def learn(
    env: OptionalEnv = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings and arms. Flags override it.")] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Save it here if it helps. {name} becomes a name made from the tasks."),
    ] = None,
    dry_run: DryRun = False,
    pilot: Pilot = None,
    as_json: options.Json = False,
    **flags: Any,
) -> None:
    """Learn a skill on training tasks, choose on validation tasks, and test it once. Each --arm is a learner.

    Exits with 0 when done, 1 if test tasks ended in errors, 2 for bad input, 3 if a budget or an outage stopped it, and
    4 if --save saved nothing because the test did not show a gain.

    Example: reflexion-gym learn questions.csv --check exact --model "$MODEL" --out runs/learn --save skills/sql
    """
    file = read_config(config, _LearnCommandSpec) if config else {}
    if "sweep" in file:
        raise ConfigError("learn takes no [sweep], since it chooses among its arms itself. List the variants as arms.")
    settings = overridden(file, given_settings(env, flags, _FLAGS))
    require_env(settings, "learn")
    if save is not None:
        require_room_for_a_skill(save.expanduser())
    if dry_run:
        print_plans(
            lambda: {"": plan_of_learning(validated(LearnSpec, evaluate_arguments(settings)), pilot)}, as_json=as_json
        )
        return
    require_no_pilot(pilot)
    arguments = evaluate_arguments(settings)
    arguments["out"] = out = out_folder(settings)
    with resumable(out):
        learned = learn_skill(**arguments)
    summary = learned.summary()
    print(json.dumps(summary, indent=1) if as_json else printable(str(summary)))
    add_learning_report(out)
    if summary["finished"] and any(each["learner"] for each in summary["chosen"]):
        say(f"Skill: {out / SKILL_FOLDER}")
        if learned.skill.diff:
            say(f"Diff: {out / SKILL_FOLDER / DIFF}")
    if save is not None and summary["finished"]:
        if not learned.helps and not learned.as_good_and_shorter:
            say(f"Nothing was saved in {save}, because the test did not show that the skill helps.")
            raise typer.Exit(NOT_SAVED)
        folder = learned.skill.save(save)
        say(f"Saved in {folder}.")
        if (name := name_from(folder.resolve().name)) != folder.resolve().name:
            say(f"Agent programs take a skill only from a folder of its own name. For them, rename it to {name}.")
    raise typer.Exit(exit_status(summary))


add_flags(learn, _FLAGS)
