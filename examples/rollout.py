"""Plays rollouts against `fixbay serve --http`, as an RL trainer would, and prints each reward.

usage: FIXBAY_TOKEN=... python rollout.py SERVER_URL TASK [ROLLOUTS]

It needs the `mcp` package. Put your model in the place of `policy`.
"""

from __future__ import annotations

import asyncio
import json
import os
import sys
import urllib.request
from typing import Any

from mcp import Client

Call = tuple[str, dict[str, Any]]


async def policy(statement: str, replies: list[str]) -> Call | None:
    """The next call, or None to stop. This one knows how to fix the built-in task `book`."""
    edit = {
        "old_text": "id >= len(b.entries) {",
        "new_text": "id >= len(b.entries) || b.entries[id].voided {",
    }
    script: list[Call] = [
        ("grep", {"pattern": "Void"}),
        ("edit_file", {"path": "book.go", **edit}),
        ("go_test_visible", {}),
    ]
    return script[len(replies)] if "voiding" in statement and len(replies) < len(script) else None


def control(url: str, body: dict[str, str]) -> Any:
    """Only the trainer has this token. The policy gets the episode's own address."""
    headers = {"Authorization": f"Bearer {os.environ['FIXBAY_TOKEN']}"}
    with urllib.request.urlopen(
        urllib.request.Request(url, json.dumps(body).encode(), headers)
    ) as reply:
        return json.load(reply)


async def rollout(server: str, task: str) -> int | None:
    """The reward, or None if the task or the machine failed. Leave such a rollout out of training."""
    episode = await asyncio.to_thread(control, f"{server}/episodes", {"task": task})
    replies: list[str] = []
    async with Client(episode["mcp_url"]) as client:
        while call := await policy(episode["statement"], replies):
            result = await client.call_tool(*call)
            replies.append("".join(part.text for part in result.content if part.type == "text"))
    graded = await asyncio.to_thread(control, f"{server}/episodes/{episode['id']}/submit", {})
    reward: int | None = graded["result"]["reward"]
    return reward


async def main(server: str, task: str, rollouts: str = "4") -> None:
    print(json.dumps(await asyncio.gather(*(rollout(server, task) for _ in range(int(rollouts))))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
