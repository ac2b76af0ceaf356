"""Runs an AutoGen team of a coder and the recipe's executor."""

import asyncio
from collections.abc import Sequence
from typing import Any

import scripted
from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.models import CreateResult, LLMMessage, RequestUsage
from autogen_ext.models.replay import ReplayChatCompletionClient
from guarded_autogen import GuardedExecutor


class Model(ReplayChatCompletionClient):
    async def create(self, messages: Sequence[LLMMessage], **_: Any) -> CreateResult:
        code = scripted.model(str(messages[-1].content))
        content = f"```python\n{code}\n```" if code else "TERMINATE"
        usage = RequestUsage(prompt_tokens=0, completion_tokens=0)
        return CreateResult(finish_reason="stop", content=content, usage=usage, cached=False)


async def main() -> None:
    # Only root could remove AutoGen's own temporary folder, once the container has written there.
    executor = GuardedExecutor(
        work_dir="work", extra_volumes=scripted.VOLUMES, resume_timeout=scripted.RESUME_TIMEOUT
    )
    async with executor:
        team = RoundRobinGroupChat(
            [AssistantAgent("coder", Model([])), CodeExecutorAgent("runner", executor)],
            termination_condition=TextMentionTermination("TERMINATE") | executor.termination(),
        )
        last = (await team.run(task=scripted.TASK)).messages[-1]
        if last.source == "runner":
            scripted.report(stopped=last.to_text())


asyncio.run(main())
