"""A small web service that learns from a thumbs-down. It needs `pip install uvicorn starlette`.

MODEL=openai:NAME uvicorn examples.service:app --workers 2
reflexion-gym memory write-notes memory.db --model openai:NAME    # from cron, every few minutes
reflexion-gym memory items memory.db --state pending              # what one customer has taught it
reflexion-gym memory approve memory.db ID                         # now it helps all customers
"""

from __future__ import annotations

import asyncio
import os

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from reflexion_gym import ConfigError, MemoryStore, Model

model = Model(os.environ["MODEL"])
store = MemoryStore(os.environ.get("MEMORY", "memory.db"), strategy="playbook", holdout=0.1)


async def ask(request: Request) -> JSONResponse:
    """A real service takes the customer from its login, and not from the path."""
    question = (await request.json())["question"]
    recalled = await store.arecall(question, user=request.path_params["customer"])
    answer = await model.acall([{"role": "user", "content": recalled.text + question}])
    return JSONResponse({"id": await store.arecord(recalled, answer.text), "answer": answer.text})


async def thumbs(request: Request) -> JSONResponse:
    is_up, why = request.path_params["way"] == "up", (await request.json()).get("why", "")
    try:
        await store.afeedback(request.path_params["id"], is_up, why, user=request.path_params["customer"])
    except ConfigError as error:
        return JSONResponse({"error": str(error)}, status_code=404)
    return JSONResponse({})


async def forget(request: Request) -> JSONResponse:
    return JSONResponse({"deleted": await asyncio.to_thread(store.forget, user=request.path_params["customer"])})


app = Starlette(
    routes=[
        Route("/{customer}/ask", ask, methods=["POST"]),
        Route("/{customer}/answers/{id}/thumbs-{way}", thumbs, methods=["POST"]),
        Route("/{customer}", forget, methods=["DELETE"]),
    ]
)
