"""Runs the recipe's loop on an llm-sandbox session."""

import scripted
from guarded_llm_sandbox import solve
from llm_sandbox.docker import SandboxDockerSession
from sidecar_watch import Stopped

session = SandboxDockerSession(
    runtime_configs={"volumes": scripted.VOLUMES, "mem_limit": "512m", "pids_limit": 512},
    skip_environment_setup=scripted.SKIPS_SETUP,
)
try:
    solve(scripted.TASK, scripted.model, session, scripted.RESUME_TIMEOUT)
except Stopped as stop:
    scripted.report(stopped=str(stop))
