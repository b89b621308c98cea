"""Two agents' day, through the official MCP client. Arguments: a home and a checkout for each."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters


def server(agent: str, home: str, checkout: str) -> StdioServerParameters:
    env = {"PATH": os.environ["PATH"], "HARNESS_HOME": home, "HARNESS_AGENT": agent}
    return StdioServerParameters(command="harnessctl", args=["mcp"], env=env, cwd=checkout)


async def call(client: Client, tool: str, *, refused: str | None = None, **arguments: object) -> Any:
    result = await client.call_tool(tool, arguments)
    [content] = result.content
    assert content.type == "text"
    reply = json.loads(content.text)
    assert (reply["error"]["code"] if result.is_error else None) == refused, (tool, reply)
    return reply.get("error", reply)


async def main(ann_home: str, ann_checkout: str, bob_home: str, bob_checkout: str) -> None:
    async with (
        Client(server("ann", ann_home, ann_checkout)) as ann,
        Client(server("bob", bob_home, bob_checkout), mode="legacy") as bob,
    ):
        assert (ann.protocol_version, bob.protocol_version) == ("2026-07-28", "2025-11-25")
        assert len((await ann.list_tools()).tools) == 12
        await call(bob, "work_add", id="fix", title="Fix the state", paths=["state"], require=["test"])
        await call(ann, "work_claim")
        assert (await call(bob, "work_claim", id="fix", refused="held"))["holder"] == "ann@a"
        await call(bob, "files_lock", paths=["state"], refused="held")

        await call(bob, "mail_send", to="item:fix", body="Tell me when state is free.")
        [asked] = (await call(ann, "mail_inbox", waitSeconds=30))["messages"]
        await call(ann, "work_finish", refused="evidence-missing")
        assert not (await call(ann, "check_run", profile="test"))["passed"]
        Path(ann_checkout, "state").write_text("good", encoding="utf-8")
        assert (await call(ann, "check_run", profile="test"))["passed"]
        assert (await call(ann, "work_finish"))["state"] == "done"

        await call(ann, "mail_inbox", ack=[asked["id"]])
        await call(ann, "mail_send", to=asked["from"], body="It is.", replyTo=asked["id"])
        assert (await call(bob, "mail_inbox", waitSeconds=30))["messages"][0]["replyTo"] == asked["id"]
        await call(bob, "files_lock", paths=["state"])
        runs = (await call(bob, "receipts_find", item="fix", kind="run"))["receipts"]
        assert runs[0]["exitCode"] == 0


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
