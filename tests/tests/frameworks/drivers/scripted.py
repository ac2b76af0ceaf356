"""What the drivers share: the scripted model, and the plan that is their first argument."""

import json
import sys

_plan = json.loads(sys.argv[1])
STEPS: list[str] = _plan["steps"]
RESUME_TIMEOUT: float = _plan["resume_timeout"]
SKIPS_SETUP: bool = _plan["skips_setup"]
# The images are empty, so each container mounts these folders of the host's.
MOUNTS: dict[str, str] = _plan["mounts"]

TASK = "Do the task."
DOCKER_FLAGS = ["--memory=512m", "--pids-limit=512"] + [
    f"--volume={host}:{inside}:ro" for host, inside in MOUNTS.items()
]
VOLUMES = {host: {"bind": inside, "mode": "ro"} for host, inside in MOUNTS.items()}

_steps = iter(STEPS)


def report(**fields: str) -> None:
    print("REPORT", json.dumps(fields), flush=True)


def model(given: str) -> str:
    """Reports the text that it was given, and answers with its next step, or with nothing."""
    report(given=given)
    return next(_steps, "")
