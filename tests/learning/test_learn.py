import json
import pydoc
import re
import warnings

import pytest

from reflexion_gym import (
    Arm,
    ConfigError,
    ContextOverflowError,
    DataError,
    FunctionEnv,
    ModelError,
    ReflexionWarning,
    RunFolderError,
    Skill,
    Strategy,
    evaluate,
    learn,
    load_run,
)
from reflexion_gym.core.errors import RefusedPromptError
from reflexion_gym.report.learning import learning_view
from reflexion_gym.strategies import Examples, Gepa
from tests.learning.world import ALL_CODES, CODES, Fixed, Spy, check, env_of, learn_codes, make_env, rows
from tests.toys import DiceEnv

POISON = "\n".join(f"{animal} > wrong" for animal in CODES)


def fates(learned):
    return [each["fate"] for each in learned.summary()["checkpoints"][1:]]


def test_a_skill_is_learnt_tested_saved_and_used(tmp_path):
    model = Spy()
    learned = learn(make_env, model=model, out=tmp_path / "learn", progress=False)
    summary = learned.summary()
    assert learned.helps and summary["tasks"] == {"train": 24, "validation": 12, "test": 24}
    assert summary["learners"] == ["tested-rules", "examples", "insights", "insights+examples", "history"]
    assert re.match(r"Yes: the skill of \S+ helps. At the first attempt the agent solved 24 of 24", summary["finding"])
    assert "solutions of 24 training tasks" in summary["finding"] and "A placebo" in str(summary)
    assert json.loads(json.dumps(summary))["test"]["added_tokens_per_task"] > 0

    (compared,) = learned.run.summary()["comparisons"]
    assert (compared["a"], compared["b"], compared["corrected_for"]) == ("skill", "no-memory", 1)
    assert compared["interval"] == summary["test"]["interval"]
    paid = summary["paid"]
    assert paid["learning"]["tokens"] + paid["test"]["tokens"] == sum(len(each) // 4 + 5 for each in model.prompts)
    lengths = {(trial.task_id, trial.arm): len(trial.memory) for trial in learned.run.trials}
    assert all(0 <= lengths[task, "skill"] - length < 15 for (task, arm), length in lengths.items() if arm == "placebo")

    learned.skill.save(tmp_path / "skills" / "codes")
    skill = Skill.load(tmp_path / "skills" / "codes")
    assert skill == learned.skill == Skill.load(learned.path / "skill") and skill.evidence["helps"]
    tested = [f"t{number}" for number in range(60, 80)]
    arms = {"skill": Arm(strategy=skill), "retry": Arm()}
    run = evaluate(env_of(80), arms=arms, model=Spy(), task_ids=tested, max_trials=1, out=tmp_path / "other")
    assert run.summary()["arms"]["skill"]["solved"] == 20


def test_a_skill_warns_on_the_tasks_that_it_came_from(tmp_path):
    skill = learn_codes(tmp_path / "learn").skill
    with pytest.warns(ReflexionWarning, match="too high"):
        run = evaluate(make_env, skill=skill, model=Spy(), limit=12, max_trials=1, out=tmp_path / "run")
    assert any("In the arm skill, the skill came from 8 of these very tasks" in note for note in run.summary()["notes"])


def test_it_says_no_when_nothing_was_learnt(tmp_path):
    learned = learn_codes(tmp_path, arms={"mute": Fixed({0: ""})})
    assert not learned.helps and learned.skill.is_empty
    assert learned.summary()["finding"].startswith("No: nothing that was learnt did better")
    assert learned.summary()["uses_of_test"] == 0
    assert sum(trial.shared for trial in learned.run.trials) == 48  # Three equal arms are played once.


def test_a_gain_in_validation_alone_is_a_no_and_names_the_tasks_that_got_worse(tmp_path):
    train = [f"t{number}" for number in range(4)]
    otters, herons = ([f"t{number}" for number in range(first, 200, 4)] for first in (4, 5))
    arms = {"lopsided": Fixed({0: "otter > amber\nheron > wrong"})}
    learned = learn_codes(tmp_path, env=env_of(200), arms=arms, train=train, validation=otters[:8], test=herons)
    worse = learned.summary()["test"]["worse"]
    assert not learned.helps and learned.summary()["finding"].startswith("No: ")
    assert set(worse) == {trial.task_id for trial in learned.run.trials if trial.arm == "no-memory" and trial.success}
    assert worse and worse[0] in learned.summary()["finding"]


def test_the_skill_from_before_a_poison_is_returned_and_hopeless_ones_cost_little(tmp_path):
    learner = Fixed({0: "", 1: ALL_CODES, 41: POISON})
    learned = learn_codes(tmp_path, env=env_of(200), arms={"spoiler": learner}, checkpoints=4, max_trials=1)
    assert learned.skill.text == ALL_CODES and learned.helps
    assert fates(learned) == ["kept", "kept", "dropped", "dropped"]
    assert [each["of"] for each in learned.summary()["checkpoints"]] == [40, 40, 40, 10, 10]
    last = load_run(tmp_path / "training-1" / "learner-spoiler" / "stretch-4")
    assert last.config["earlier_trials"] == 40  # The third stretch is gone from its past.
    assert not any("leak" in note or "past is empty" in note for note in last.summary()["notes"])


def test_a_skill_that_grows_too_long_is_undone(tmp_path):
    learned = learn_codes(tmp_path, arms={"wordy": Fixed({0: ALL_CODES, 24: "word " * 21_000})})
    assert fates(learned) == ["kept", "too long"] and learned.skill.text == ALL_CODES


def test_a_resume_pays_nothing_and_a_new_winner_counts_as_a_second_use_of_the_test(tmp_path):
    arms = {"half": Fixed({0: "otter > amber\nheron > basalt"})}
    first = learn_codes(tmp_path, arms=arms)
    model = Spy()
    assert learn_codes(tmp_path, model, arms=arms).summary() == first.summary() and not model.prompts
    second = learn_codes(tmp_path, model, arms=arms | {"whole": Fixed({0: ALL_CODES})})
    assert second.skill.text == ALL_CODES and second.run.path.name == "test-2"
    assert "have now been used 2 times" in second.summary()["finding"]
    assert "used" not in first.summary()["finding"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed: 0 -> 1"),
        ({"checkpoints": 3}, "checkpoints: 2 -> 3"),
        ({"limit": 10}, "validation: 12 tasks"),
        ({"env": env_of(60, solution=None)}, "solutions"),
        ({"max_trials": 3}, "max_trials: None -> 3"),
        ({"window": 1}, "window: 3 -> 1"),
        ({"arms": {"insights": Fixed({0: ""})}}, "the strategy of insights"),
    ],
)
@pytest.mark.slow
def test_a_resume_refuses_what_would_not_fit_before_it_pays(change, named, tmp_path):
    first, model = learn_codes(tmp_path), Spy()
    with pytest.raises(RunFolderError, match=named):
        learn_codes(tmp_path, model, **change)
    assert learning_view(tmp_path).summary == first.summary()
    assert learn_codes(tmp_path, model).summary() == first.summary() and not model.prompts


@pytest.mark.filterwarnings("ignore::reflexion_gym.ReflexionWarning")
@pytest.mark.parametrize(
    ("prompt", "part"), [("reflector.GENERAL_PROMPT", "reflector"), ("Insights.prompt", "strategy")]
)
def test_a_learn_goes_on_after_a_built_in_prompt_changed_and_says_so(prompt, part, tmp_path, monkeypatch):
    stopped = learn_codes(tmp_path, max_cost=0.0225).summary()
    assert not stopped["finished"] and not any("changed" in note for note in stopped["notes"])
    played = {file: file.read_bytes() for file in tmp_path.rglob("trials.jsonl")}
    trained = sum(len(load_run(folder).trials) for folder in tmp_path.glob("training-1/learner-*/stretch-*"))

    where = f"reflexion_gym.strategies.{prompt}"
    monkeypatch.setattr(where, f"Take care. {pydoc.locate(where)}")
    model = Spy()
    learned = learn_codes(tmp_path, model)
    assert learned.helps and any("Take care." in each for each in model.prompts)
    assert all(file.read_bytes().startswith(trials) for file, trials in played.items())
    (note,) = [note for note in learned.summary()["notes"] if "changed" in note]
    assert note.startswith(f"The {part}'s prompt changed after {trained} trials") and note in str(learned.summary())
    assert learn_codes(tmp_path).summary() == learned.summary() == learning_view(tmp_path).summary


def test_code_that_its_own_use_changes_is_no_edit(tmp_path):
    seen = []

    def agent(observation, info):
        seen.append(observation)
        return "amber"

    with warnings.catch_warnings():
        warnings.simplefilter("error", ReflexionWarning)
        summaries = [learn(make_env, agent=agent, out=tmp_path, progress=False).summary() for _ in range(2)]
    assert summaries[0] == summaries[1] and summaries[0]["learners"] == ["examples", "history"]
    assert "Paid for learning: unknown" in summaries[0]["finding"]


@pytest.mark.parametrize("budget", [{"max_tokens_total": 1500}, {"max_cost": 0.02}])
@pytest.mark.slow
def test_one_budget_covers_all_stages(budget, tmp_path):
    whole, model = learn_codes(tmp_path / "whole"), Spy()
    ((name, step),) = budget.items()
    for limit in range(1, 100):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            learned = learn_codes(tmp_path / "parts", model, **{name: limit * step})
        paid = [len(each) // 4 + 5 if name == "max_tokens_total" else 0.001 for each in model.prompts]
        assert sum(paid[:-1]) < limit * step + 1e-9
        if learned.summary()["finished"]:
            break
        assert not learned.helps and "budget is spent" in learned.summary()["finding"]
        assert "unfinished" in str(caught[-1].message)
    assert limit > 3 and learned.skill == whole.skill
    assert learned.summary()["paid"]["learning"]["tokens"] == whole.summary()["paid"]["learning"]["tokens"]


def test_an_outage_stops_it_and_changes_nothing(tmp_path):
    def down(prompt, number):
        if number >= 12:
            raise ModelError("The server is down.")

    with pytest.warns(ReflexionWarning, match="The server is down"):
        stopped = learn_codes(tmp_path / "hit", Spy(down))
    assert stopped.run is None and not stopped.helps and "unfinished" in str(stopped.summary())
    assert learn_codes(tmp_path / "hit").skill == learn_codes(tmp_path / "clean").skill


def test_a_task_that_always_fails_blocks_nothing_and_is_reported(tmp_path):
    def blocked(prompt, number):
        if "P0P" in prompt or "P8P" in prompt:
            raise ModelError("This prompt is blocked.")

    learned = learn_codes(tmp_path, Spy(blocked))
    assert learned.helps and {each["of"] for each in learned.summary()["checkpoints"]} == {11}
    assert any("ended in an error during training and validation" in note for note in learned.summary()["notes"])
    model = Spy()
    assert learn_codes(tmp_path, model).summary() == learned.summary() and not model.prompts


def refusing(*marks):
    def refuse(prompt, number):
        if any(mark in prompt for mark in marks):
            raise RefusedPromptError("The server blocked this prompt.")

    return Spy(refuse)


@pytest.mark.parametrize("batch", [4, 12], ids=["within a stretch", "after a stretch"])
def test_notes_that_are_always_refused_stop_nothing(batch, tmp_path):
    arms = {"insights": "insights", "all": Fixed({0: ALL_CODES})}
    learned = learn_codes(tmp_path, refusing("<right>"), arms=arms, batch=batch)
    assert learned.helps and learned.summary()["chosen"][0]["learner"] == "all"
    assert any("ended in an error during training and validation" in note for note in learned.summary()["notes"])
    model = Spy()
    assert learn_codes(tmp_path, model, arms=arms, batch=batch).summary() == learned.summary() and not model.prompts


def test_a_learner_whose_own_prompt_is_always_refused_stops_no_other(tmp_path):
    class Summarising(Fixed):
        uses_model = True

        def freeze(self, past):
            return Skill(self.model([{"role": "user", "content": "Sum it up."}]).text)

    arms = {"refused": Summarising({0: ""}), "all": Fixed({0: ALL_CODES})}
    with pytest.warns(ReflexionWarning, match="refused failed"):
        learned = learn_codes(tmp_path, refusing("Sum it up."), arms=arms, max_trials=1)
    assert learned.helps and fates(learned)[:2] == ["failed", "failed"]


def test_a_task_on_which_a_skill_is_refused_counts_as_unsolved_also_after_a_resume(tmp_path):
    def refuse(prompt, number):
        if "Rude." in prompt and re.findall(r"code of the (\w+)", prompt)[-1] != "otter":
            raise RefusedPromptError("The server blocked this prompt.")

    arms = {"rude": Fixed({0: f"Rude.\n{ALL_CODES}"}), "polite": Fixed({0: ALL_CODES})}
    for model in (Spy(refuse), Spy()):
        summary = learn_codes(tmp_path, model, arms=arms, max_trials=1, checkpoints=1).summary()
        assert [(each["solved"], each["of"]) for each in summary["checkpoints"][1:]] == [(3, 12), (12, 12)]
        assert summary["helps"] and summary["chosen"][0]["learner"] == "polite"


def test_a_model_that_refuses_everything_stops_it_and_changes_nothing(tmp_path):
    with pytest.warns(ReflexionWarning, match="8 of 8 tasks .* blocked"):
        assert not learn_codes(tmp_path, refusing("")).summary()["finished"]
    learned = learn_codes(tmp_path)
    assert learned.helps and not any("error" in note for note in learned.summary()["notes"])


def test_with_repeats_the_training_is_the_unit(tmp_path):
    with pytest.warns(ReflexionWarning, match="too few"):
        few = learn_codes(tmp_path, repeats=2, arms=["examples"], checkpoints=1)
    assert not few.helps and few.summary()["finding"].startswith("No: 2 trainings are too few")
    many = learn_codes(tmp_path, repeats=6, arms=["examples"], checkpoints=1)
    assert many.helps and "the method" in many.summary()["finding"]
    assert many.summary()["test"]["p_value"] == pytest.approx(2 / 64)
    assert len({trial.memory for trial in many.run.trials if (trial.arm, trial.task_id) == ("skill", "t12")}) > 1


def test_it_learns_from_a_run_without_playing_its_tasks(tmp_path):
    task_ids = [f"t{number}" for number in range(16)]
    logs = evaluate(make_env, model=Spy(), arms=["retry"], task_ids=task_ids, max_trials=1, out=tmp_path / "logs")
    model = Spy()
    learned = learn_codes(tmp_path / "learn", model, train=logs, validation=[f"t{n}" for n in range(16, 24)])
    assert learned.helps and {source.task_id for source in learned.skill.sources.values()} == set(task_ids)
    assert not any("P3P" in prompt and "Reason step" in prompt for prompt in model.prompts)
    assert learned.summary()["paid"]["training"]["tokens"] > 0
    with pytest.raises(ConfigError, match="train and test share 1 tasks"):
        learn_codes(tmp_path / "refused", train=str(logs.path), test=["t0", "t30"])


def test_a_stronger_model_can_write_the_notes_and_a_given_skill_is_a_candidate(tmp_path):
    class Teacher(Spy):
        fingerprint = "teacher"

    agent, teacher = Spy(), Teacher()
    arms = {"insights": Arm(), "mine": Arm(skill=Skill("otter > amber"))}
    learned = learn_codes(tmp_path, agent, arms=arms, models={"reflector": teacher})
    assert all("Reason step" in prompt for prompt in agent.prompts)
    assert any("<right>" in prompt for prompt in teacher.prompts)
    assert [each["learner"] for each in learned.summary()["checkpoints"]] == ["", "insights", "insights", "mine"]


def test_an_env_without_ids_takes_a_limit(tmp_path):
    def agent(observation, info):
        return observation.split()[-1] if "Your latest" in observation else "no"

    with pytest.raises(ConfigError, match="limit="):
        learn(DiceEnv, agent=agent, out=tmp_path)
    learned = learn(DiceEnv, agent=agent, limit=8, out=tmp_path, progress=False)
    assert learned.helps and learned.summary()["tasks"] == {"train": 8, "validation": 8, "test": 8}


def test_the_real_gepa_is_an_arm_under_the_same_budget_and_resume(tmp_path):
    pytest.importorskip("gepa", reason='needs the extra "gepa"')
    arms, model = [Gepa(solutions=True)], Spy()
    with pytest.warns(ReflexionWarning, match="budget"):
        learn_codes(tmp_path / "parts", model, arms=arms, max_tokens_total=3000)
    learned = learn_codes(tmp_path / "parts", model, arms=arms)
    whole_model = Spy()
    assert learned.helps and learned.skill == learn_codes(tmp_path / "whole", whole_model, arms=arms).skill
    assert model.prompts == whole_model.prompts
    assert any("whose solutions it had read" in note for note in learned.summary()["notes"])

    blind = Spy()
    short = learn_codes(tmp_path / "blind", blind, arms=[Gepa(tokens=2000)])
    assert not any(re.search(r"S\d+S", prompt) for prompt in blind.prompts) and short.summary()["solutions"] == 0
    assert short.summary()["paid"]["learning"]["tokens"] < 5000
    with pytest.raises(ConfigError, match="only as an arm of learn"):
        evaluate(make_env, model=Spy(), arms=["gepa"], out=tmp_path / "run")


class Broken(Strategy):
    scope = "run"
    uses_model = False

    def recall(self, opening, past):
        return ""

    def freeze(self, past):
        return "a text"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arms": ["reflexion"]}, "keeps nothing from one task to the next"),
        ({"arms": ["retry"]}, "always a candidate"),
        ({"arms": ["insigts"]}, "insights"),
        ({"train": ["t0", "t1"], "test": ["t1"]}, "train and test share 1 tasks, such as 't1'"),
        ({"train": "test", "test": "test"}, "share 24 tasks"),
        ({"train": "trian"}, "train"),
        ({"test": ["t999"]}, "t999"),
        ({"test": []}, "a split's name or some task ids"),
        ({"task_ids": ["t0", "t1"]}, "No task is left"),
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"repeats": 10**8}, "at most 10,000 times"),
        ({"arms": {"a": Arm(strategy="tested-rules", skill=Skill("x"))}}, "give that to learn"),
        ({"env": env_of(60, solution="gold")}, "{gold}"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(settings, message, tmp_path):
    model = Spy()
    with pytest.raises(ConfigError, match=message):
        learn_codes(tmp_path / "out", model, **settings)
    assert not model.prompts and not (tmp_path / "out").exists()


def test_other_mistakes_name_their_cause(tmp_path):
    with pytest.raises(DataError, match="nope"):
        learn_codes(tmp_path / "a", env=env_of(60, solution="{nope}"))
    with pytest.raises(ConfigError, match="must return a Skill"):
        learn_codes(tmp_path / "b", arms=[Broken()])
    with pytest.raises(RunFolderError, match=r"learn\.json"):
        evaluate(make_env, model=Spy(), out=tmp_path / "b")
    with pytest.raises(RunFolderError, match="a folder of its own"):
        learn_codes(next((tmp_path / "b").rglob("stretch-1")))
    (tmp_path / "b" / "learn.json").write_text('{"format": 99}')
    with pytest.raises(DataError, match="Upgrade"):
        learn_codes(tmp_path / "b")


def test_rows_with_one_question_are_never_in_two_sets(tmp_path):
    data = [{"question": row["question"], "gold": row["gold"], "line": n} for n, row in enumerate(rows(20) * 3)]
    assert learn_codes(tmp_path / "a", env=env_of(0, data=data)).summary()["tasks"]["train"] == 8
    blind = learn_codes(tmp_path / "b", env=env_of(0, data=data, solution=None), arms={"all": Fixed({0: ALL_CODES})})
    assert (blind.summary()["familiar_openings"], blind.summary()["test"]["distinct_tasks"]) == (0, 8)


def test_tasks_that_a_given_run_or_skill_has_seen_are_refused(tmp_path):
    def reworded():
        return FunctionEnv(data=rows(), check=check, prompt="Now: {question}")

    run = evaluate(make_env, model=Spy(), arms=["examples"], max_trials=1, out=tmp_path / "run")
    for settings in ({"env": reworded, "train": run}, {"arms": {"old": Arm(skill=run.skill("examples"))}}):
        with pytest.raises(ConfigError, match="has seen 12 of the validation tasks"):
            learn_codes(tmp_path / "learn", **settings)


class Listed(DiceEnv):
    task_ids = tuple(f"t{number}" for number in range(10))

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(options["task_id"][1:]))


def test_an_env_that_ignores_its_split_wins_nothing_by_that(tmp_path):
    def agent(observation, info):
        return observation.split()[-1] if "Your latest" in observation else "no"

    options = {"agent": agent, "arms": ["history"], "progress": False}
    seeded = learn(lambda **ignored: DiceEnv(), limit=8, out=tmp_path / "a", **options)
    assert not {source.task_id for source in seeded.skill.sources.values()} & set(seeded.run.config["tasks"])
    with pytest.warns(ReflexionWarning, match="too high"):
        listed = learn(lambda split="test": Listed(), out=tmp_path / "b", **options)
    assert not listed.helps and "was learnt on 10 of the test tasks" in listed.summary()["finding"]


def test_two_measures_of_likeness_are_two_candidates(tmp_path):
    def by_animal(texts):
        return [[animal in text for animal in CODES] for text in texts]

    arms = {"bad": Examples(count=1, by=lambda texts: [[1]] * len(texts)), "good": Examples(count=1, by=by_animal)}
    learned = learn_codes(tmp_path, arms=arms, max_trials=1, checkpoints=1)
    assert learned.helps and learned.summary()["chosen"][0]["learner"] == "good"


def test_errors_in_the_test_do_not_make_a_skill_look_cheap(tmp_path):
    def fault(prompt, number):
        if ALL_CODES in prompt and re.search(r"P[135]\dP", prompt) and number > 60:
            raise ModelError("Down.")

    summary = learn_codes(
        tmp_path, Spy(fault), arms={"all": Fixed({0: ALL_CODES})}, max_trials=1, checkpoints=1
    ).summary()
    assert summary["errors"] and summary["test"]["added_tokens_per_task"] in (
        len(ALL_CODES) // 4,
        len(ALL_CODES) // 4 + 1,
    )
    assert "ended in an error" in summary["finding"]


def test_a_learner_that_fails_stops_no_other(tmp_path):
    class Unfreezable(Broken):
        def freeze(self, past):
            raise KeyError("oops")

    def overflow(prompt, number):
        if "far too long" in prompt:
            raise ContextOverflowError("Too long.")

    arms = {"broken": Unfreezable(), "long": Arm(skill=Skill("far too long")), "insights": "insights"}
    with pytest.warns(ReflexionWarning, match="broken failed"):
        learned = learn_codes(tmp_path, Spy(overflow), arms=arms)
    assert learned.helps and fates(learned)[:2] == ["failed", "failed"]
    assert learned.summary()["checkpoints"][3]["solved"] == 0 and "oops" in str(learned.summary())


@pytest.mark.parametrize(("error", "is_finished"), [(ConnectionError("Down."), False), (ValueError("Odd."), True)])
def test_an_optimiser_that_is_cut_short_keeps_its_candidates(error, is_finished, tmp_path):
    pytest.importorskip("gepa", reason='needs the extra "gepa"')

    def fault(prompt, number):
        if "within ``` blocks" in prompt and number > 30:
            raise error

    with pytest.warns(ReflexionWarning, match=str(error)):
        learned = learn_codes(tmp_path, Spy(fault), arms=[Gepa(solutions=True)])
    assert learned.summary()["finished"] == is_finished and " > " in learned.skill.text
