"""What the page can ask of the server: a tool's reply, the state to follow, and a cancel."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import anyio

from wavelens.runtime.errors import WavelensError
from wavelens.runtime.replies import Json, as_object
from wavelens.tools.definition import Call, Effect, Tool
from wavelens.tools.page import PAGE_TOOLS
from wavelens.tools.profiling.live import live_summary
from wavelens.tools.registry import find_tool
from wavelens.tools.studio.summary import names_of
from wavelens.workspace.jobs import Job
from wavelens.workspace.trail import pointed_at

# The page's own jobs have keys with this prefix. All other jobs are an agent's.
_OWN = "page-"
# `status` can end an expired lease, but it runs even during an agent's call, so that spending is always visible.
_NEVER_BLOCKED = ("status",)


class PageApi:
    """The operations behind the page's /api routes."""

    def __init__(self, tools: Iterable[Tool], call: Call) -> None:
        offered = {tool.name: tool for tool in tools}
        toolsets = {tool.toolset for tool in offered.values()}
        self._tools = offered | {tool.name: tool for tool in PAGE_TOOLS if tool.toolset in toolsets}
        self._call = call
        self._jobs = call.service.jobs

    def state(self) -> Json:
        call, running = self._call, self._jobs.unfinished
        captures = call.workspace.captures
        return {
            "captures": [
                {"id": capture_id, "name": name, "path": capture.path}
                for (capture_id, capture), name in zip(captures.items(), names_of(list(captures.values())), strict=True)
            ],
            "view": pointed_at(call.workspace.view[1]),
            "project": (project := call.workspace.project) and {"path": project.path, "opening": project.opening},
            "trail": call.service.trail and call.service.trail.calls,
            "agentCalls": [job.describe() for job in running if not job.key.startswith(_OWN)],
            "ownCalls": [job.describe() for job in running if job.key.startswith(_OWN)],
            "liveProfile": live_summary(call),
            "mcpUrl": call.service.url,
            "tokenFile": call.service.token_file,
            "tools": list(self._tools),
        }

    def cancel(self, job_id: object) -> None:
        for job in self._jobs.unfinished:
            if job.id == job_id:
                job.cancel()

    async def run(self, name: str, arguments: Json, caller_left: Callable[[], Awaitable[object]]) -> object:
        """Run a tool. One that only reads is cancelled when its caller leaves; any other runs on."""
        tool = find_tool(name, self._tools)
        run = tool.bind(arguments, names_all=False)
        only_reads = tool.effect in (Effect.READS, Effect.WRITES_IF_ASKED)
        agents = [job for job in self._jobs.unfinished if not job.key.startswith(_OWN)]
        if agents and not only_reads and name not in _NEVER_BLOCKED:
            raise WavelensError(f"An agent is running {agents[0].tool}. Wait for it, or cancel it.")
        job, loop, over = (
            Job(name, _OWN + secrets.token_hex(8), tool.queue),
            asyncio.get_running_loop(),
            asyncio.Event(),
        )

        def on_change() -> None:
            if job.finished.is_set():
                with suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(over.set)

        async def watch_caller() -> None:
            await caller_left()
            over.set()

        job.listeners.add(on_change)
        # Only a tool that exists to write may do so from the page, so that a read never needs blocking.
        call = replace(self._call, may_write=self._call.may_write and not only_reads)
        self._jobs.attend(job, lambda context: run(replace(call, context=context)), never_twice=False)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch_caller)
                await over.wait()
                tasks.cancel_scope.cancel()
        finally:
            self._jobs.leave(job, wants_result=not only_reads)
        if job.status != "done":
            raise WavelensError(job.error if job.status == "failed" else "Cancelled.")
        return as_object(job.result)
