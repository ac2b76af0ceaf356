"""Tells an orchestrator what sidecar does about one sandbox, by following sidecar's log.

It needs `sidecar` on PATH, and a user who may read the log: root, or one in the group `sidecar`.
"""

import asyncio
import json
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

START_TIMEOUT = 30.0
# What a step caused can reach the log just after the step has returned.
LOG_DELAY = 0.25
# A critical alert is logged before its pause, which a slow engine can hold up for a second.
RESPONSE_TIMEOUT = 2.0
MAX_NEWS = 10


class Stopped(Exception):
    """The agent's run must end. The text says why."""


class Watch:
    """Follows `sandbox`, a name or an id. A pause ends the run after `resume_timeout` seconds."""

    def __init__(self, sandbox: str, resume_timeout: float = 0) -> None:
        self._resume_timeout = resume_timeout
        self._changed = threading.Condition()
        self._news: deque[str] = deque(maxlen=MAX_NEWS)
        self._is_watched = self._awaits_response = False
        self._paused: str | None = None
        self._over: str | None = None
        show = ["sidecar", "log", "show", "--follow", "--json", "--kind=sandbox,alert,response"]
        self._log = subprocess.Popen([*show, f"--sandbox={sandbox}"], stdout=subprocess.PIPE)
        threading.Thread(target=self._follow, daemon=True).start()
        with self._changed:
            if not self._changed.wait_for(lambda: self._is_watched or self._over, START_TIMEOUT):
                self._over = f"sidecar does not watch {sandbox}; see `sidecar status`"

    def run(self, step: Callable[[], T]) -> T:
        """Runs one step of the agent's. Raises `Stopped` even while that step hangs."""
        result: Future[T] = Future()

        def work() -> None:
            try:
                result.set_result(step())
            except BaseException as error:
                result.set_exception(error)
            with self._changed:
                self._changed.notify_all()

        with self._changed:
            self._wait_while_paused()
            threading.Thread(target=work, daemon=True).start()
            while not result.done():
                self._changed.wait()
                self._wait_while_paused()
            self._changed.wait_for(lambda: self._paused or self._over, LOG_DELAY)
            self._wait_while_paused()
        return result.result()

    async def run_async(self, step: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """`run` for a coroutine."""
        loop = asyncio.get_running_loop()
        return await asyncio.to_thread(
            self.run, lambda: asyncio.run_coroutine_threadsafe(step(), loop).result()
        )

    def news(self) -> str:
        """The denials, warnings and pauses since the last call, a line each, for the model."""
        with self._changed:
            lines = "".join(f"\nsidecar: {line}" for line in self._news)
            self._news.clear()
        return lines

    def close(self) -> None:
        self._log.terminate()

    def _wait_while_paused(self) -> None:
        self._changed.wait_for(lambda: not self._awaits_response, RESPONSE_TIMEOUT)
        self._awaits_response = False
        self._changed.wait_for(lambda: not self._paused or self._over, self._resume_timeout)
        if reason := self._over or self._paused:
            raise Stopped(reason)

    def _follow(self) -> None:
        with self._log:
            for line in self._log.stdout or ():
                with self._changed:
                    self._read(json.loads(line))
                    self._changed.notify_all()
        with self._changed:
            self._over = self._over or "sidecar's log cannot be read"
            self._changed.notify_all()

    def _read(self, record: dict[str, Any]) -> None:
        self._is_watched = True
        if record["kind"] == "response" or record.get("level") == "critical":
            self._awaits_response = record["kind"] == "alert"
        why = record.get("reason", "an operator asked for it")
        match record:
            case {"level": "warning" | "critical"} | {"enforcement": "refused" | "killed"}:
                self._news.append(record["message"])
            case {"action": "pause", "outcome": "done"}:
                self._paused = f"the sandbox was paused: {why}"
            case {"action": "kill", "outcome": "done"}:
                self._over = f"the sandbox was killed: {why}"
            case {"action": "resume", "outcome": "done"} if self._paused:
                self._news.append(f"{self._paused}. It runs again.")
                self._paused = None
