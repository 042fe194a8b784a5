"""A client of Holdfast's Request API, for a program in a pod. It needs only Python 3.11.

    with Lock("stock", item="sku-42") as lock:
        for change in changes:
            lock.check()
            store.write(change, fencing_token=lock.token)

Each Lock is one acquisition, so two threads with a Lock each exclude one another. Nothing here
stops your code when the grant ends: call check() before each step, and have the store check the token.
"""

import http.client
import json
import math
import os
import ssl
import threading
import time
import urllib.parse
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any, Self

VOLUME = Path(os.environ.get("HOLDFAST_VOLUME", "/var/run/holdfast"))
PROCESS = {"container": os.environ.get("HOLDFAST_CONTAINER"), "startedAtMs": int(time.time() * 1000)}
ROUND = 2.0  # The longest that the server holds an acquire with keepPlace.
RETRY_AFTER = 0.1
RELEASE_TRIES = 4


class Refused(Exception):
    """The server's reason and message. "Unavailable" also stands for no answer at all."""

    def __init__(self, reason: str, message: str, status: int = 503) -> None:
        super().__init__(f"{reason}: {message}")
        self.reason, self.status = reason, status


class Lost(Exception):
    """The grant has ended, and another may hold the lock."""


def now() -> float:
    """Unlike time.monotonic(), this clock runs on while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def post(path: str, body: dict[str, Any], timeout: float, connect: float = 1.0) -> dict[str, Any]:
    """The files rotate, so each call reads them. Each has a new connection, which may reach another replica."""
    url = urllib.parse.urlsplit((VOLUME / "url").read_text().strip())
    headers = {"Authorization": "Bearer " + (VOLUME / "token").read_text().strip()}
    tls = ssl.create_default_context(cafile=VOLUME / "ca.crt")
    try:
        with closing(http.client.HTTPSConnection(url.netloc, timeout=connect, context=tls)) as connection:
            connection.connect()  # A dead replica shows here, so this has a shorter limit.
            connection.sock.settimeout(timeout)
            connection.request("POST", url.path.rstrip("/") + path, json.dumps(body), headers)
            response = connection.getresponse()
            reply: dict[str, Any] = json.load(response)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise Refused("Unavailable", str(error)) from error
    if response.status != 200:
        raise Refused(reply["reason"], reply["message"], response.status)
    return reply


class Lock:
    """Waits for up to `wait` seconds on entry, renews in a thread, and releases on exit."""

    def __init__(self, name: str, item: str | None = None, wait: float = math.inf) -> None:
        self._path = "/v1/locks/" + urllib.parse.quote(name, safe="")
        self._item, self._wait = item, wait
        self._guard = threading.Lock()
        self._valid_until = 0.0

    def __enter__(self) -> Self:
        self._claim: dict[str, Any] = {"owner": uuid.uuid4().hex, "item": self._item}
        try:
            grant, self._valid_until = self._acquire()
        except BaseException:
            self._release()  # A request that was not answered may have been granted.
            raise
        self.token: int = grant["fencingToken"]
        self._claim |= {"fencingToken": self.token, "receipt": grant["receipt"]}
        self._leaving = threading.Event()
        self._renewer = threading.Thread(target=self._renew, args=(grant["leaseMs"] / 3000,), daemon=True)
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._renewer.join()
        with self._guard:
            self._valid_until = 0.0
        self._claim.pop("receipt")
        self._release()

    def held(self) -> bool:
        """Once false, false for good."""
        with self._guard:
            return now() < self._valid_until

    def check(self) -> None:
        if not self.held():
            raise Lost(self._path)

    def _acquire(self) -> tuple[dict[str, Any], float]:
        deadline = now() + self._wait
        while True:
            sent = now()
            left = max(deadline - sent, 0.0)
            wait = min(left, ROUND)
            body = self._claim | {"waitMs": int(wait * 1000), "keepPlace": wait < left, "process": PROCESS}
            try:
                grant = post(self._path + "/acquire", body, wait + 2.0)
            except Refused as refusal:
                if refusal.status not in (409, 429, 503) or now() >= deadline:
                    raise
                if refusal.status != 409:
                    time.sleep(RETRY_AFTER)
                continue
            # Counted from before the request was sent, so that no delay can make it too long.
            valid_until = sent + grant["validForMs"] / 1000
            if now() < valid_until:
                return grant, valid_until

    def _renew(self, interval: float) -> None:
        pause = min(interval, (self._valid_until - now()) / 2)
        while not self._leaving.wait(pause) and self.held():
            sent = now()
            try:
                body = self._claim | {"process": PROCESS}
                grant = post(self._path + "/renew", body, timeout=interval / 2, connect=interval / 10)
            except Refused as refusal:
                if refusal.reason == "Lost":
                    with self._guard:
                        self._valid_until = 0.0
                pause = RETRY_AFTER  # After any other refusal the grant stands until its end.
                continue
            with self._guard:
                if now() < self._valid_until:  # A late reply revives nothing.
                    self._valid_until = max(self._valid_until, sent + grant["validForMs"] / 1000)
            pause = interval = grant["leaseMs"] / 3000

    def _release(self) -> None:
        """If every try fails, the lock is free when its lease ends."""
        for _ in range(RELEASE_TRIES):
            try:
                post(self._path + "/release", self._claim, 1.0)
                return
            except Refused as refusal:
                if refusal.status not in (429, 503):
                    return
