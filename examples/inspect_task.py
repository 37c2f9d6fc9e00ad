"""An Inspect task whose tools and verdicts come from `fixbay serve --http`.

usage: FIXBAY_TOKEN=... inspect eval inspect_task.py --model MODEL -T server=URL -T ids=book,ports

It needs the `inspect-ai` and `mcp` packages.
"""

from __future__ import annotations

import asyncio
import json
import os
import urllib.request
from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, Scorer, Target, accuracy, scorer, stderr
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import mcp_connection, mcp_server_http

# A call can wait for a core behind other episodes' builds.
CALL_SECONDS = 3600


async def control(url: str, body: dict[str, str]) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['FIXBAY_TOKEN']}"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with await asyncio.to_thread(urllib.request.urlopen, request) as reply:
        return json.load(reply)


@solver
def episode(server: str) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        started = await control(f"{server}/episodes", {"task": str(state.sample_id)})
        state.store.set("episode", started["id"])
        state.user_prompt.text = started["statement"]
        tools = mcp_server_http(name="fixbay", url=started["mcp_url"], timeout=CALL_SECONDS)
        async with mcp_connection([tools]):
            state.tools = await tools.tools()
            return await generate(state)

    return solve


@scorer(metrics=[accuracy(), stderr()])
def verdict(server: str) -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        graded = await control(f"{server}/episodes/{state.store.get('episode')}/submit", {})
        result = graded["result"]
        if result["reward"] is None:
            raise RuntimeError(f"fixbay could not judge the episode: {result['reason']}")
        return Score(value=result["reward"], explanation=result["reason"])

    return score


@task
def fixbay(server: str, ids: str | list[str]) -> Task:
    # The id gives the commit away, so the model gets only the statement.
    samples = [Sample(id=name, input="-") for name in ([ids] if isinstance(ids, str) else ids)]
    return Task(samples, solver=episode(server), scorer=verdict(server), message_limit=200)
