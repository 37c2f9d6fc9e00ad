"""Solves the task `book` with the official MCP client, and prints the revision that was spoken.

usage: play.py MODE SERVER_COMMAND...
"""

import asyncio
import sys

from mcp import Client, StdioServerParameters


async def main():
    mode, command, *arguments = sys.argv[1:]
    async with Client(StdioServerParameters(command=command, args=arguments), mode=mode) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result
            assert result.structured_content is None
            return result.content[0].text, result.meta

        prompt = await client.get_prompt((await client.list_prompts()).prompts[0].name)
        statement = prompt.messages[0].content.text
        assert "voiding an entry twice" in statement
        assert client.instructions == statement
        assert (await call("show_task"))[0].startswith(statement)
        assert len((await client.list_tools()).tools) == 8

        assert "in Book.Void" in (await call("grep", pattern="voided", context=None))[0]
        numbered, _ = await call("read_file", path="book.go", symbol="Void")
        code = "\n".join(line.split("\t", 1)[1] for line in numbered.splitlines()[1:])
        await call("apply_decl_edit", path="book.go", code=code.replace("id < 0", "id < 0 || x"))
        assert "undefined: x" in (await call("go_build"))[0]
        await call(
            "edit_file",
            path="book.go",
            old_text="x || id >= len(b.entries)",
            new_text="id >= len(b.entries) || b.entries[id].voided",
        )
        assert (await client.call_tool("read_file", {"path": "absent.go"})).is_error
        assert (await call("go_test_visible"))[0] == "ok .: 2 passed"
        text, meta = await call("submit")
        assert text.startswith("Solved")
        assert meta["fixbay"] == {"status": "solved", "reward": 1}
        print(client.protocol_version)


asyncio.run(main())
