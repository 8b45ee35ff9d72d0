"""`learn`: train, choose on validation tasks, and test once."""

from __future__ import annotations

import contextlib
import secrets
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.call_context import CallContext, in_context
from reflexion_gym.core.errors import ConfigError, DataError, ReflexionWarning, RunFolderError
from reflexion_gym.core.fingerprints import Fingerprints
from reflexion_gym.core.trial import Trial
from reflexion_gym.evaluation.analysis import statistics
from reflexion_gym.evaluation.analysis.run import Run, results_of
from reflexion_gym.evaluation.records.folder import lock_folder
from reflexion_gym.evaluation.records.manifest import MANIFEST
from reflexion_gym.evaluation.running.ledger import Unfinished
from reflexion_gym.evaluation.running.plan import plan_env
from reflexion_gym.evaluation.running.preparing import PreparedRun, SetUpPayments, new_run_path, prepare
from reflexion_gym.evaluation.running.ray_executor import ray_cluster
from reflexion_gym.evaluation.setting_types import taking_fields_of
from reflexion_gym.evaluation.settings import Arm, RunSpec
from reflexion_gym.learning.choosing import chosen_of
from reflexion_gym.learning.final_test import play_test
from reflexion_gym.learning.judging import check_judge
from reflexion_gym.learning.learned import Learned, evidence_in
from reflexion_gym.learning.learners import Learner, first_attempt_spec, learners_of, training_spec
from reflexion_gym.learning.optimising import OptimiserTraining
from reflexion_gym.learning.record import SKILL_FOLDER, Checkpoint, Record, changes_in, holds_learning, read_record
from reflexion_gym.learning.resuming import code_of, continued, first_format_of, fixed_settings
from reflexion_gym.learning.settings import LearnSpec
from reflexion_gym.learning.sound_tasks import with_sound_tasks
from reflexion_gym.learning.stages import TESTED_AGENT, Stages, training_folder
from reflexion_gym.learning.summary import learning_summary
from reflexion_gym.learning.task_splits import Division, divide
from reflexion_gym.learning.training import StreamTraining, stretch_folder
from reflexion_gym.learning.validating import Candidate, Validator, best_of, figures_of, validation_folder
from reflexion_gym.strategies.optimiser import Optimiser
from reflexion_gym.strategies.skills.content import Original
from reflexion_gym.strategies.skills.file_format import MARKDOWN
from reflexion_gym.strategies.skills.labels import label_of_tasks
from reflexion_gym.strategies.skills.skill import Skill, content_of, sources_of, with_history

_MOST_VALIDATIONS = 10_000


@taking_fields_of(LearnSpec)
def learn(spec: LearnSpec) -> Learned:
    """Learns a skill on training tasks, chooses on validation tasks, and tests the winner once on others.

    Call it as `learn(env, **settings)`. The same call with the same `out` resumes, and may add learners and repeats.
    A spent budget or an outage ends it early, with a warning.

    Args:
        env: The env: an id such as `"Reflexion-AlfWorld-v0"`, a short name such as `"alfworld"`, `"module:attribute"`,
            or a function that makes it. Each worker makes its own.
        train: The tasks to learn from: a split's name, a list of task ids, or a `Run` or its folder, whose trials are
            then read and not played again. By default the env's split `train`, or else two fifths of its tasks.
        validation: The tasks on which the skill is chosen: a split's name or a list of task ids. By default the env's
            split of that name, or else at most 100 tasks that the seed sets aside.
        test: The tasks on which the chosen skill is tested once: a split's name or a list of task ids. By default the
            env's split `test`, or else tasks that the other two sets do not have.
        epochs: How often a learner goes through the training tasks.
        checkpoints: How often in an epoch a learner's memory is scored on the validation tasks. If the tasks since the
            last checkpoint have made it worse, they are undone.
        agent: The agent: a name, a class, a function of `(observation, info)`, or an object with `play(attempt)`. It
            may be async. By default the env's recipe chooses. An instance gets one worker unless you set `workers`.
        agent_factory: A function that makes one agent for each worker, in place of `agent`. It is given the model if it
            takes one.
        model: The model of all roles: a `Model`, a name such as `"openai:NAME"`, or a function of the messages.
        models: Other models for single roles, by the keys `agent`, `evaluator`, `reflector` and `env`.
        arms: The learners: a list of strategies whose memory carries across tasks, or a dict of `Arm` by name. By
            default `tested-rules`, `examples`, `insights`, `insights+examples` and `history`, or without a model
            `examples` and `history`.
        max_trials: The most trials that a training task gets, by default 2. Validation and the test give a task one.
        tokens_per_task: How many tokens a learner may spend on a training task.
        repeats: How often to train from scratch. With 1 the finding is about one skill, and from 6 on about the method.
        batch: How many training tasks run at a time with the same memory.
        seed: Seeds the division and the order of tasks, the envs and agents without a model.
        limit: The most tasks in each of the three sets, drawn by the seed.
        shuffle: Has no effect, since `learn` always takes its tasks in a seeded order.
        task_ids: The tasks to divide into the three sets, in place of the env's own splits.
        env_args: Arguments for the env, such as `split` or `data`.
        agent_args: Arguments for an agent that is given by its name or its class.
        evaluator: What decides whether a training trial has passed: a name, `"module:attribute"`, or a function of the
            trial. Validation and the test always use the env's own check.
        reflector: What writes the reflection after a failed training trial, given like `evaluator`.
        window: How many of the latest reflections the agent sees.
        skill: A file such as an `AGENTS.md`, or a `Skill`, to improve. The learners begin with it, and must beat it in
            the test. The only default arm is then `tested-rules`.
        stop_on_loop: Whether to end a trial that keeps repeating an action. By default the recipe says.
        success: For an env that does not report success, a function of the last `(observation, reward, info)` that
            does.
        measure: What the choice of a skill and the finding are about, `"success"` or `"score"`, as in `evaluate`.
        workers: How many tasks run at the same time. By default 8 if a role uses a model, and on Ray one for each CPU.
        executor: Where the workers run: `"threads"` or `"ray"`.
        out: The folder, by default a new one under `runs/`. If it holds a `learn`, that one is resumed.
        cache_dir: Where to keep the model's replies, by default in `out`. Several runs can share one.
        max_cost: The budget in US dollars for training, validation and the test together, counted over all resumes.
        max_tokens_total: The budget in tokens, counted like `max_cost`.
        trial_timeout: After how many seconds a trial is recorded as an error. By default there is no limit.
        on_trial: A function that is called with each trial once it is saved, one call at a time. If it raises, the run
            warns and goes on.
        progress: Whether to show progress on standard error.
        assume_same: On a resume, says that code which you have edited since still behaves the same.

    Returns:
        The chosen skill, and whether the test shows that it beats both a placebo and no memory, or your `skill`.

    Raises:
        ConfigError: A setting cannot be used, or a task is in two of the three sets.
        RunFolderError: `out` is in use, cannot be written, or holds a `learn` with other settings or other code.
        FatalModelError: No call to a model can work, as with a wrong key. It can be resumed.
    """
    spec, path, division, learners, sample_runs, record, fingerprints, set_ups = checked_learning(spec)
    with contextlib.ExitStack() as cleanup:
        _open_folder(path, cleanup)
        if holds_learning(path):
            record = continued(read_record(path), record, path, learners, assume_same=spec.assume_same)
        stages = Stages(spec, path, division, record, sample_runs, fingerprints)
        if not holds_learning(path):
            stages.save()
        cleanup.callback(fingerprints.close)
        for payments in set_ups:
            stages.record_set_up(payments)
        if spec.executor == "ray":
            cleanup.enter_context(ray_cluster())
        return _learned(stages, learners)


class CheckedLearning(NamedTuple):
    """A `learn` that has passed every check, and has written nothing yet. `set_ups` hold what those checks cost."""

    spec: LearnSpec
    path: Path
    division: Division
    learners: Sequence[Learner]
    sample_runs: dict[str, PreparedRun]
    record: Record
    fingerprints: Fingerprints
    set_ups: Sequence[SetUpPayments]


def checked_learning(spec: LearnSpec, *, may_spend: bool = True) -> CheckedLearning:
    """Checks all settings. Without `may_spend`, it raises `WouldSpend` if making the env or a role calls a `Model`."""
    env_name = plan_env(spec.env, spec.env_args, measuring=True).name
    path = new_run_path(f"learn-{env_name.rpartition(':')[2]}") if spec.out is None else Path(spec.out).expanduser()
    spec = _with_shared_cache(spec, path)
    fingerprints, dividing, first_format = Fingerprints(path), SetUpPayments(), first_format_of(path)
    with in_context(CallContext(dividing.meter(may_spend=may_spend))):
        division = divide(spec, as_format_1=first_format == 1)
        division, left_out = with_sound_tasks(spec, division, path)
    learners = learners_of(spec, division.recipe, first_format)
    _check(spec, division, learners)
    specs = _sample_specs(spec, path, division, learners)
    sample_runs = {name: prepare(each, may_spend=may_spend, fingerprints=fingerprints) for name, each in specs.items()}
    overlap_checks = []
    if first_format > 1:  # Format 1 missed some tasks that had been seen. It may finish, and its finding names them.
        overlap_checks = _require_unseen_tasks(spec, path, division, learners, may_spend=may_spend)
    set_ups = [dividing, *(each.set_up for each in (*sample_runs.values(), *overlap_checks))]
    record = _new_record(spec, env_name, division, learners, sample_runs)
    record.first_format, record.left_out = first_format, left_out
    return CheckedLearning(spec, path, division, learners, sample_runs, record, fingerprints, set_ups)


def _with_shared_cache(spec: LearnSpec, path: Path) -> LearnSpec:
    """Returns the settings with the cache that all its runs share."""
    if (path / MANIFEST).exists():
        raise RunFolderError(f"{path} holds a run, and learn needs a folder of its own. Choose another out folder.")
    cache = Path(spec.cache_dir or path / "cache").expanduser().resolve()
    return replace(spec, cache_dir=cache)


def _check(spec: LearnSpec, division: Division, learners: Sequence[Learner]) -> None:
    if spec.repeats * spec.epochs * min(spec.checkpoints, len(division.train.tasks)) > _MOST_VALIDATIONS:
        raise ConfigError(
            f"A learner is validated at most {_MOST_VALIDATIONS:,} times. Lower repeats, epochs or checkpoints."
        )
    if isinstance(spec.train, Run):
        if not any(entry.steps for entry in results_of(spec.train).index.entries):
            raise DataError(
                f"{spec.train.path} has no transcripts, so nothing can be learnt from it. Give tasks as train."
            )
        if any(learner.is_optimiser for learner in learners):
            raise ConfigError("An optimiser plays the training tasks itself, so train cannot be a run. Give it tasks.")
    needed = statistics.streams_needed(1)
    if 1 < spec.repeats < needed:
        _warn(f"{spec.repeats} trainings are too few to show a gain. Use repeats=1, or at least {needed}.", 6)
    tasks, groups = len(division.test.tasks), len(division.test.groups)
    if groups < needed:
        tested = f"{tasks} test tasks" if groups == tasks else f"{tasks} test tasks in {groups} groups"
        _warn(f"{tested} are too few to show a gain. That takes at least {needed}.", 6)


def _require_unseen_tasks(
    spec: LearnSpec, path: Path, division: Division, learners: Sequence[Learner], *, may_spend: bool
) -> list[PreparedRun]:
    """Refuses validation and test tasks that a given skill or run has learnt from. Returns the runs that it checked."""
    given = [spec.start, *(each for learner in learners for each in learner.strategies if isinstance(each, Skill))]
    trials: Sequence[Trial] = spec.train.trials if isinstance(spec.train, Run) else ()
    if isinstance(spec.train, Run) and results_of(spec.train).manifest.imported:
        # A run of our own may have carried what it saw on one task over to the others.
        kept = set(division.train.ids)
        trials = [trial for trial in trials if trial.task_id in kept]
    seen = [*sources_of(trials).values(), *(source for skill in given for source in skill.sources.values())]
    if not seen:
        return []
    sources = {str(number): source for number, source in enumerate(seen)}  # Trials of two runs may share an id.
    arms = {"skill": Arm(strategy=with_history(Skill(), sources=sources))}
    checked = []
    for name, tasks in (("validation", division.validation), ("test", division.test)):
        folder = validation_folder(training_folder(path, 0), Skill())
        checked.append(prepare(first_attempt_spec(spec, arms, tasks, folder, seed=spec.seed), may_spend=may_spend))
        if count := checked[-1].manifest.skill_overlap:
            raise ConfigError(
                f"The run or skill that you gave has seen {count['skill']} of the {name} tasks, so the figures would "
                f"be too high. Give other tasks as {name}."
            )
    return checked


def _sample_specs(spec: LearnSpec, path: Path, division: Division, learners: Sequence[Learner]) -> dict[str, RunSpec]:
    """Returns a run of one task for each learner and for the tested agent. They are only prepared, to find mistakes."""
    training, empty = training_folder(path, 0), Skill()
    tasks = division.validation.keeping(division.validation.tasks[:1])
    folder = validation_folder(training, empty)
    specs = {TESTED_AGENT: first_attempt_spec(spec, {"skill": Arm(strategy=empty)}, tasks, folder, seed=spec.seed)}
    if not isinstance(spec.train, Run):
        tasks = division.train.keeping(division.train.tasks[:1])
    for learner in learners:
        specs[learner.name] = training_spec(spec, learner, tasks, stretch_folder(training, learner, 1), seed=spec.seed)
    return specs


def _new_record(
    spec: LearnSpec, env: str, division: Division, learners: Sequence[Learner], sample_runs: dict[str, PreparedRun]
) -> Record:
    return Record(
        id=secrets.token_hex(8),
        env=env,
        settings=fixed_settings(spec, division),
        code=code_of(sample_runs),
        learners=[learner.name for learner in learners],
        repeats=spec.repeats,
        sizes={name: len(getattr(division, name).tasks) for name in ("train", "validation", "test")},
        usual_attempts=dict(_usual_attempts(spec, division, learners)),
        familiar_openings=division.familiar_openings,
        copies_left_out=division.copies_left_out,
        original=_name_of_the_start(spec),
        original_characters=len(spec.start.text),
        training_run=str(spec.train.path.resolve()) if isinstance(spec.train, Run) else None,
    )


def _usual_attempts(spec: LearnSpec, division: Division, learners: Sequence[Learner]) -> Iterator[tuple[str, int]]:
    for name, first in ((learner.name, learner.strategies[0]) for learner in learners):
        if isinstance(first, Optimiser) and (attempts := first.usual_attempts(len(division.train.tasks), spec.start)):
            yield name, attempts


def _name_of_the_start(spec: LearnSpec) -> str | None:
    original = content_of(spec.start).original
    return None if spec.skill is None else f"your {original.file_name if original else 'skill'}"


def _open_folder(path: Path, cleanup: contextlib.ExitStack) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock_folder(path, cleanup)
    except OSError as error:
        raise RunFolderError(
            f"Cannot write to {path}: {error.strerror}. Choose a folder that you can write to."
        ) from None


def _learned(stages: Stages, learners: Sequence[Learner]) -> Learned:
    record = stages.record
    chosen: list[Candidate] = []  # by repeat, the best so far
    try:
        check_judge(stages)
        for repeat in range(stages.spec.repeats):
            _train(stages, learners, repeat, chosen)
        play_test(stages, chosen)
    except Unfinished as stop:
        record.stopped = str(stop)
        _warn(f"The learning in {stages.path} is unfinished. {stop}", 5)
    skill = _labelled(best_of(chosen).skill if chosen else stages.spec.start, stages)
    record.changes = changes_in(skill, stages.spec.start)
    stages.save()
    summary = learning_summary(stages.path, record)
    if summary["finished"]:
        skill = with_history(skill, evidence=evidence_in(summary))
        try:
            skill.save(stages.path / SKILL_FOLDER)
        except DataError as error:
            _warn(f"The skill was not saved in its folder. {error}", 5)
    return Learned(stages.path, skill, summary)


def _train(stages: Stages, learners: Sequence[Learner], repeat: int, chosen: list[Candidate]) -> None:
    """Trains every learner once, and keeps `chosen[repeat]` at the best candidate so far."""
    if stages.spec.repeats > 1:
        stages.say(f"Training {repeat + 1} of {stages.spec.repeats}.")
    validator, skill = Validator(stages, repeat), stages.spec.start
    validation = validator.validate(skill, "", 0)
    figures = figures_of(skill, validation)
    checkpoint = Checkpoint(repeat=repeat, learner="", number=0, trained_on=0, fate="kept", **figures)
    stages.add(checkpoint)
    candidates = [start := Candidate(skill, checkpoint, validation)]
    chosen.append(start)
    for learner in learners:
        training = (OptimiserTraining if learner.is_optimiser else StreamTraining)(stages, learner, repeat, validator)
        for candidate in training.candidates(start):
            candidates.append(candidate)
            chosen[repeat] = best_of(candidates)
    chosen[repeat] = chosen_of(stages, validator, candidates)


def _labelled(skill: Skill, stages: Stages) -> Skill:
    """Returns the skill with a name and a description, and with the user's file, against which it has a diff."""
    given = content_of(stages.spec.start)
    original = None
    if stages.spec.skill is not None:
        original = (given.original or Original(MARKDOWN, "", ""))._replace(text=given.text)
    label = given.label or label_of_tasks(stages.instructions, stages.training_openings)
    dropped = () if skill == stages.spec.start else skill.dropped
    return with_history(skill, original=original, label=label, dropped=dropped)


def _warn(message: str, stacklevel: int) -> None:
    warnings.warn(message, ReflexionWarning, stacklevel=stacklevel)
