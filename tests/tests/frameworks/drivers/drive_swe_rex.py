"""Runs the recipe's loop on a SWE-ReX deployment."""

import asyncio

import scripted
from guarded_swe_rex import solve
from sidecar_watch import Stopped
from swerex.deployment.docker import DockerDeployment

deployment = DockerDeployment(docker_args=scripted.DOCKER_FLAGS)
try:
    asyncio.run(solve(scripted.TASK, scripted.model, deployment, scripted.RESUME_TIMEOUT))
except Stopped as stop:
    scripted.report(stopped=str(stop))
