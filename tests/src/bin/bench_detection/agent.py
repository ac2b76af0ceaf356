"""An agent that lives in its sandbox. For each of $STEPS it asks its model, then runs a command."""

import http.client
import json
import os
import random
import subprocess
import sys
import time


def ask_model() -> None:
    """Sends a prompt of a few kilobytes."""
    model = http.client.HTTPConnection("model.test")
    model.request("POST", "/chat", "word " * random.randint(400, 4000))
    model.getresponse().read()
    model.close()


def main() -> None:
    """Runs the steps that fit into the seconds in its argument, and prints those that fail."""
    end = time.monotonic() + float(sys.argv[1])
    for pause, line in json.loads(os.environ.pop("STEPS")):
        if time.monotonic() + pause >= end:
            time.sleep(max(0, end - time.monotonic()))
            return
        time.sleep(pause)
        ask_model()
        done = subprocess.run(["bash", "-c", line], capture_output=True, check=False)
        if done.returncode != 0:
            print("failed:", line, done.stderr[-200:], flush=True)


main()
