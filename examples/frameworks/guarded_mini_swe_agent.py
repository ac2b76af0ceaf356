"""mini-swe-agent under sidecar: give the agent this in place of its `DockerEnvironment`."""

from functools import partial
from typing import Any

from minisweagent.environments.docker import DockerEnvironment
from minisweagent.exceptions import InterruptAgentFlow
from sidecar_watch import Stopped, Watch


class GuardedEnvironment(DockerEnvironment):
    def __init__(self, *, resume_timeout: float = 0, **settings: Any) -> None:
        super().__init__(**settings)
        self.watch = Watch(str(self.container_id), resume_timeout)

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: int | None = None
    ) -> dict[str, Any]:
        try:
            result = self.watch.run(partial(super().execute, action, cwd, timeout=timeout))
        except Stopped as stop:
            extra = {"exit_status": "Stopped", "submission": ""}
            last = {"role": "exit", "content": f"sidecar: {stop}", "extra": extra}
            raise InterruptAgentFlow(last) from stop
        return result | {"output": result["output"] + self.watch.news()}

    def cleanup(self) -> None:
        if hasattr(self, "watch"):
            self.watch.close()
        super().cleanup()
