import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from reflexion_gym import MemoryStore
from tests.conftest import ROOT, cli, command

pytestmark = pytest.mark.slow


def test_the_commands(server):
    server.respond = lambda request: "ADD: Ask for a receipt."

    def memory(name, *arguments, **expected):
        return cli("memory", name, "memory.db", *arguments, **expected)

    assert "There is no memory store" in memory("summary", status=2).stderr and not Path("memory.db").exists()
    Path("recalled.json").write_text(memory("recall", "Refund me.", "--json", "--user", "kim").stdout)
    trial_id = memory("record", "recalled.json", "Done.", "--strategy", "playbook", "--review").stdout.strip()
    memory("feedback", trial_id, "--failed", "--text", "No receipt.")
    assert (
        "1 notes were written for 12" in memory("write-notes", "--model", "openai:m", "--base-url", server.url).stdout
    )
    (pending,) = json.loads(memory("items", "--state", "pending", "--json").stdout)
    assert "receipt" in memory("recall", "Again.", "--user", "kim").stdout
    assert "receipt" not in memory("recall", "Again.", "--user", "lee").stdout
    memory("approve", pending["id"])
    memory("skill", "--save", "skill")
    assert "Ask for a receipt." in Path("skill/SKILL.md").read_text()
    memory("delete", memory("items").stdout.split()[0])
    assert "0 of 1 passed" in memory("summary").stdout and not MemoryStore("memory.db").items()
    assert "1 trials were deleted" in memory("forget", "--user", "kim").stdout
    old = shutil.copy(ROOT / "tests/released/format-3/store.jsonl", "old.jsonl")
    added = memory("import", old, "--namespace", "old").stdout.split()[0]
    assert f"{added} trials were deleted" in memory("forget", "--namespace", "old").stdout


def test_the_real_mcp_client_recalls_records_and_gives_feedback():
    mcp = pytest.importorskip("mcp", reason='needs the extra "mcp"')
    store = MemoryStore("memory.db")
    foreign = [
        store.record(store.recall("Build the docs.", namespace=namespace, user=user), "Not ours.")
        for namespace, user in (("other", "kim"), ("acme", "lee"))
    ]
    store.feedback(foreign[1], True)
    program, *arguments = command("memory", "mcp", Path("memory.db").resolve(), "--namespace", "acme")
    arguments += ["--user", "kim"]

    async def talk():
        async with mcp.Client(
            mcp.StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
        ) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["recall", "record", "feedback"]
            trial_id = (await client.call_tool("recall", {"task": "Build the docs."})).structured_content["trial_id"]
            answers = ["Run make docs.", "Run make docs.", "Run make html."]
            results = [await client.call_tool("record", {"trial_id": trial_id, "answer": each}) for each in answers]
            assert [each.is_error for each in results] == [False, False, True]
            assert "another answer already" in results[2].content[0].text
            await client.call_tool("feedback", {"trial_id": trial_id, "passed": True})
            for each in foreign:
                refused = await client.call_tool("feedback", {"trial_id": each, "passed": True})
                assert refused.is_error and "nothing with the id" in refused.content[0].text
            return (await client.call_tool("recall", {"task": "How are docs built?"})).structured_content["memory"]

    memory = asyncio.run(talk())
    assert "Run make docs." in memory and "Not ours." not in memory and not store.items(namespace="acme")
    assert len(store.items(namespace="acme", user="kim")) == 1 and not store.items(namespace="other", user="kim")


def test_mcp_clients_without_a_user_do_not_read_each_other():
    mcp = pytest.importorskip("mcp", reason='needs the extra "mcp"')
    program, *arguments = command("memory", "mcp", Path("memory.db").resolve())

    async def memories():
        parameters = mcp.StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
        async with mcp.Client(parameters) as client:
            first = (await client.call_tool("recall", {"task": "Build the docs."})).structured_content
            await client.call_tool("record", {"trial_id": first["trial_id"], "answer": "Run make docs."})
            await client.call_tool("feedback", {"trial_id": first["trial_id"], "passed": True})
            second = (await client.call_tool("recall", {"task": "Build the docs."})).structured_content
            return bool(first["memory"]), bool(second["memory"])

    assert [asyncio.run(memories()) for _ in range(2)] == [(False, True)] * 2


def test_the_example_service_learns_from_a_thumbs_down(server, monkeypatch):
    pytest.importorskip("uvicorn")

    def respond(request):
        prompt = request["messages"][0]["content"]
        if "You keep a playbook" in prompt:
            return "ADD: " + re.findall(r"Result: (.*)", prompt)[-1]
        return "A receipt, please." if "Ask for a receipt." in prompt else "Refunded."

    server.respond = respond
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--workers", "2", "--fd", str(listener.fileno()), "--timeout-worker-healthcheck", "120"]
        service = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "examples.service:app", *options], pass_fds=[listener.fileno()]
        )
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def ask(customer):
        return requests.post(f"{origin}/{customer}/ask", json={"question": "Refund me."}, timeout=120).json()

    try:
        first, why = ask("kim"), {"why": "Ask for a receipt."}
        assert requests.post(f"{origin}/lee/answers/{first['id']}/thumbs-down", json=why).status_code == 404
        assert requests.post(f"{origin}/kim/answers/{first['id']}/thumbs-down", json=why).ok
        cli("memory", "write-notes", "memory.db", "--model", "openai:m")
        assert [ask(each)["answer"] for each in ("kim", "lee")] == ["A receipt, please.", "Refunded."]
        (lesson,) = json.loads(cli("memory", "items", "memory.db", "--state", "pending", "--json").stdout)
        cli("memory", "approve", "memory.db", lesson["id"])
        answers = [ask(f"customer{number}")["answer"] for number in range(30)]
        assert requests.delete(f"{origin}/kim").json() == {"deleted": 2} and ask("lee")["answer"] == "Refunded."
    finally:
        service.terminate()
        service.wait()
    assert MemoryStore("memory.db").summary()["held_out"]["requests"] == answers.count("Refunded.") <= 10
