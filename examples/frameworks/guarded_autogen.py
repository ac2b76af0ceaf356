"""AutoGen under sidecar: use this executor, and end the team on its `termination()`."""

import asyncio
from typing import Any

from autogen_agentchat.conditions import FunctionalTermination
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock
from autogen_ext.code_executors._common import CommandLineCodeResult
from autogen_ext.code_executors.docker import DockerCommandLineCodeExecutor
from sidecar_watch import Stopped, Watch


class GuardedExecutor(DockerCommandLineCodeExecutor):
    def __init__(self, *, resume_timeout: float = 0, **settings: Any) -> None:
        super().__init__(**settings)
        self.resume_timeout, self.is_stopped = resume_timeout, False

    def termination(self) -> FunctionalTermination:
        return FunctionalTermination(lambda _: self.is_stopped)

    async def start(self) -> None:
        await super().start()
        self.watch = await asyncio.to_thread(Watch, self.container_name, self.resume_timeout)

    async def execute_code_blocks(
        self, code_blocks: list[CodeBlock], cancellation_token: CancellationToken
    ) -> CommandLineCodeResult:
        execute = super().execute_code_blocks
        try:
            result = await self.watch.run_async(lambda: execute(code_blocks, cancellation_token))
        except Stopped as stop:
            self.is_stopped = True
            return CommandLineCodeResult(exit_code=1, output=f"sidecar: {stop}", code_file=None)
        result.output += self.watch.news()
        return result

    async def stop(self) -> None:
        if hasattr(self, "watch"):
            self.watch.close()
        await super().stop()
