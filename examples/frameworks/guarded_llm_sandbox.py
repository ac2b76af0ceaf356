"""llm-sandbox under sidecar. It has no agent loop of its own, so here is the smallest one."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from llm_sandbox.docker import SandboxDockerSession
from llm_sandbox.exceptions import SandboxTimeoutError
from sidecar_watch import Watch


def solve(
    task: str, model: Callable[[str], str], session: SandboxDockerSession, resume_timeout: float = 0
) -> None:
    """Runs the code that `model` answers with, until it has none. May raise `Stopped`."""
    with session, closing(Watch(session.container.id, resume_timeout)) as watch:
        seen = task
        while code := model(seen + watch.news()):
            try:
                result = watch.run(partial(session.run, code))
                seen = f"exit code {result.exit_code}\n{result.stdout}{result.stderr}"
            except SandboxTimeoutError as timeout:
                seen = str(timeout)
