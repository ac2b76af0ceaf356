"""SWE-ReX under sidecar. It has no agent loop of its own, so here is the smallest one."""

import subprocess
from collections.abc import Callable
from contextlib import closing
from functools import partial

from sidecar_watch import Watch
from swerex.deployment.docker import DockerDeployment
from swerex.exceptions import CommandTimeoutError
from swerex.runtime.abstract import BashAction, BashInterruptAction, CreateBashSessionRequest


async def solve(
    task: str, model: Callable[[str], str], deployment: DockerDeployment, resume_timeout: float = 0
) -> None:
    """Runs the commands that `model` answers with, until it has none. May raise `Stopped`."""
    await deployment.start()
    name, run = str(deployment.container_name), deployment.runtime.run_in_session
    try:
        with closing(Watch(name, resume_timeout)) as watch:
            await deployment.runtime.create_session(CreateBashSessionRequest())
            seen = task
            while command := model(seen + watch.news()):
                action = BashAction(command=command, timeout=60, check="silent")
                try:
                    result = await watch.run_async(partial(run, action))
                    seen = f"exit code {result.exit_code}\n{result.output}"
                except CommandTimeoutError as timeout:
                    await watch.run_async(partial(run, BashInterruptAction()))
                    seen = str(timeout)
    finally:
        # `deployment.stop()` first calls the server inside, and a paused one never answers.
        subprocess.run(["docker", "rm", "--force", name], capture_output=True)
