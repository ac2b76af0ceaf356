"""Runs mini-swe-agent's own agent, with the recipe's environment."""

from typing import Any

import scripted
from guarded_mini_swe_agent import GuardedEnvironment
from minisweagent.agents.default import DefaultAgent
from minisweagent.models.test_models import DeterministicModel, make_output

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


class Model(DeterministicModel):
    def query(self, messages: list[dict[str, str]], **_: Any) -> dict[str, Any]:
        command = scripted.model(messages[-1]["content"]) or SUBMIT
        return make_output("", [{"command": command}], cost=0)


environment = GuardedEnvironment(
    image="python:3.11",
    run_args=["--rm", *scripted.DOCKER_FLAGS],
    resume_timeout=scripted.RESUME_TIMEOUT,
)
agent = DefaultAgent(
    Model(outputs=[]), environment, system_template="", instance_template="{{task}}"
)
if agent.run(scripted.TASK)["exit_status"] != "Submitted":
    scripted.report(stopped=agent.messages[-1]["content"])
environment.cleanup()
