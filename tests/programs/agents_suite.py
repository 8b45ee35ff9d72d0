"""Real agent programs, unchanged, on a real exercise. `tox -e agents` installs them and runs this."""

import json
import os
from pathlib import Path

import pytest

from benchmarks.three_apis import TOKENS_IN, TOKENS_OUT, Said, speak_all_three
from reflexion_gym import Model, evaluate
from reflexion_gym.agents import CommandAgent
from reflexion_gym.plumbing.files.archives import unpack
from tests.conftest import script_in
from tests.programs.helpers import WORKSPACE

NOTE = "The stub returns nothing. Write the whole proverb."
TOOLS = {  # by agent: its tool for the shell, that tool's argument, and how it ends
    "mini": ("bash", "command", Said("Done.", "bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})),
    "codex": ("exec_command", "cmd", Said("Done.")),
}


@pytest.mark.parametrize(("name", "path"), [("mini", "/v1/chat/completions"), ("codex", "/v1/responses")])
def test_it_fails_reads_its_reflection_and_passes(name, path, server, shared_data, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["AGENTS_PATH"] + os.pathsep + os.environ["PATH"])
    exercises = unpack(shared_data / "exercises" / "python.tar.xz", Path("exercises"))
    answer = (exercises / "practice/proverb/.meta/example.py").read_text()
    tool, argument, ending = TOOLS[name]

    def reply(request):
        text = json.dumps(request)
        if "Write the note" in text:
            return NOTE
        if "I will start" in text:
            return ending
        command = f"cat > proverb.py <<'EOF'\n{answer}\nEOF" if NOTE in text else "cat proverb.py; ls -A"
        return Said("I will start.", tool, {argument: command})

    seen, recipes = speak_all_three(server, reply), {"CommandAgent": CommandAgent}
    exec(script_in("programs.md", "agents.py"), recipes)  # as the manual has them
    run = evaluate(
        WORKSPACE,
        env_args={"data": exercises},
        task_ids=["proverb"],
        agent=recipes[name],
        model=Model("openai:m", base_url=server.url),
        arms=["reflexion"],
        progress=False,
    )
    assert not run.errors and [trial.success for trial in run.trials] == [False, True]
    assert run.summary()["paid"]["tokens"] == len(server.requests) * (TOKENS_IN + TOKENS_OUT)
    assert [each for each, _ in seen] == [path, path, "/v1/chat/completions", path, path]
    read_by_the_reflector = server.requests[2]["messages"][0]["content"]
    assert "cat proverb.py" in read_by_the_reflector and "def proverb" in read_by_the_reflector
    assert "proverb_test.py" not in run.trials[0].steps[0].trace
    assert server.requests[-1]["temperature"] == 0.8
