"""TRL's real trainer. These tests prove the fit, and say nothing of what a model learns."""

import itertools
import json

import gymnasium as gym
import pytest

from reflexion_gym import Outcome, ServiceError, TaskEnv
from reflexion_gym.envs.tools import tool_schema
from tests.conftest import script_in
from tests.models.test_huggingface import NAME

pytestmark = pytest.mark.slow
trl = pytest.importorskip("trl", reason='needs the extra "trl"')
ours = pytest.importorskip("reflexion_gym.integrations.trl")
torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")


class Coin(TaskEnv):
    """Two steps. Trials without tools win by turns, so that an untrained model earns mixed rewards in each group."""

    instructions, tool_schemas = "Talk.", (tool_schema("say", "Say a word.", word="Any word."),)
    broken = False
    luck = itertools.cycle([False, False, False, True, True, False, True])

    def load_tasks(self, split, data):
        return {"a": "Hi.", "b": "Hello."}

    def start(self, task):
        self.heard = []
        return task

    def act(self, command):
        if self.broken:
            raise ServiceError("down")
        self.heard.append(command)
        won = "yes" in command or ("say" not in command and len(self.heard) == 2 and next(self.luck))
        return Outcome("FROM THE ENV", len(self.heard) == 2, won)


class Broken(Coin):
    broken = True


def trainer_for(setup, tmp_path, **settings):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    for name, weights in model.named_parameters():  # One layer is enough, and far quicker.
        weights.requires_grad = ".layers.29." in name
    if "environment_factory" in setup:  # This model's own template knows no tools.
        tokenizer.chat_template = trl.chat_template_utils.qwen2_5_chat_template
    settings = {"num_generations": 4, "per_device_train_batch_size": 4, "max_completion_length": 6, **settings}
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "gradient_checkpointing": False}
    config = trl.GRPOConfig(tmp_path, use_cpu=True, bf16=False, learning_rate=1e-3, max_steps=2, **quiet, **settings)
    trainer = trl.GRPOTrainer(model, args=config, processing_class=tokenizer, **setup)
    trainer.batches, compute_loss = [], trainer._compute_loss
    trainer._compute_loss = lambda model, batch: trainer.batches.append(batch) or compute_loss(model, batch)
    return trainer


def trained_weights(trainer):
    return torch.cat([each.detach().flatten().clone() for each in trainer.model.parameters() if each.requires_grad])


def recording(trainer, generate):
    """Notes every sequence of tokens that the policy gave."""
    sampled = []

    def record(contexts, *arguments, **options):
        result = generate(contexts, *arguments, **options)
        sampled.extend((list(context), list(tokens)) for context, tokens in zip(contexts, result[0], strict=True))
        return result

    trainer._generate_single_turn = record
    return sampled


def rows(trainer):
    """Each trained row's text, and its trained runs of tokens with all that stands before them."""
    for batch in trainer.batches:
        for row in range(len(batch["prompt_ids"])):
            tokens = batch["prompt_ids"][row][batch["prompt_mask"][row].bool()].tolist()
            real, runs, untrained = batch["completion_mask"][row].bool(), [], []
            marked = zip(
                batch["completion_ids"][row][real].tolist(), batch["tool_mask"][row][real].tolist(), strict=True
            )
            for is_trained, group in itertools.groupby(marked, key=lambda pair: pair[1]):
                run = [token for token, _ in group]
                runs.append((list(tokens), run)) if is_trained else untrained.append(run)
                tokens += run
            decode = trainer.processing_class.decode
            yield decode(tokens), runs, list(map(decode, untrained))


@pytest.mark.parametrize("credit", ["episode", "reflection"])
def test_rollouts_train_exactly_the_policys_tokens(credit, tmp_path):
    trainer = trainer_for(ours.with_reflection(Coin, credit=credit, max_trials=2, prompt="Why? {transcript}"), tmp_path)
    sampled, before = recording(trainer, trainer._generate_single_turn), trained_weights(trainer)
    trainer.train()
    assert not torch.equal(before, trained_weights(trainer))
    assert trained_weights(trainer).isfinite().all()
    kinds = set()
    for text, runs, untrained in rows(trainer):
        assert all(run in sampled for run in runs)
        kinds.add(kind := "reflection" if "Why?" in text else "trial" if runs else "left out")
        if kind != "left out":
            assert len(runs) == len(untrained) + 1 == (1 if kind == "reflection" else 2)
            between = "\n<|im_start|>user\nObservation: FROM THE ENV<|im_end|>\n<|im_start|>assistant\n"
            assert all(each.removeprefix("<|im_end|>") == between for each in untrained)
    assert kinds - {"left out"} == ({"reflection", "trial"} if credit == "episode" else {"reflection"})
    retries = [text for text in (trainer.processing_class.decode(context) for context, _ in sampled) if "notes" in text]
    assert retries
    assert not [text for text in retries if "Why?" in text or text.count("FROM THE ENV") > 1]


def test_the_manuals_script_trains(capsys):
    exec(script_in("rl.md", "train.py"), {})
    assert "train_loss" in capsys.readouterr().out


def calling_tools(trainer):
    """A model this small never writes a tool call, so its replies are given. The training on them is real."""
    words = itertools.cycle(["yes", "no", "no", "yes", "no"])

    def generate(contexts, *arguments, **options):
        def reply(context):
            if "is over" in trainer.processing_class.decode(context):
                return "Done."
            return f"<tool_call>\n{json.dumps({'name': 'say', 'arguments': {'word': next(words)}})}\n</tool_call>"

        return [trainer.processing_class.encode(f"{reply(each)}<|im_end|>") for each in contexts], None, None

    return generate


def test_tool_calls_are_trained_and_their_results_are_not(tmp_path):
    trainer = trainer_for(ours.with_tools(Coin), tmp_path, max_completion_length=300)
    sampled, before = recording(trainer, calling_tools(trainer)), trained_weights(trainer)
    trainer.train()
    assert not torch.equal(before, trained_weights(trainer))
    for text, runs, untrained in rows(trainer):
        assert "Any word." in text
        assert [run in sampled for run in runs] == [True] * 3
        assert ["FROM THE ENV" in each for each in untrained] == [True] * 2


@pytest.mark.parametrize("setup", [ours.with_tools, ours.with_reflection])
def test_an_outage_stops_training_before_any_update(setup, tmp_path):
    trainer = trainer_for(
        setup(Broken), tmp_path, **({"max_completion_length": 300} if setup is ours.with_tools else {})
    )
    if setup is ours.with_tools:
        recording(trainer, calling_tools(trainer))
    before = trained_weights(trainer)
    with pytest.raises(ServiceError):
        trainer.train()
    assert torch.equal(before, trained_weights(trainer))
    assert not trainer.batches


@pytest.mark.parametrize("name", ["AlfWorld", "HotPotQA", "WebShop"])
def test_trl_sees_an_envs_own_schemas(name):
    env = gym.make(f"Reflexion-{name}-v0", split="sample")
    environment = ours.with_tools(lambda: env)["environment_factory"]()
    for schema in env.unwrapped.tool_schemas:
        given, seen = (
            schema["function"],
            transformers.utils.get_json_schema(getattr(environment, schema["function"]["name"]))["function"],
        )
        assert seen["description"] == given["description"]
        assert seen["parameters"]["properties"] == given["parameters"]["properties"]
