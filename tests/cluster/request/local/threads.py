"""Uses the example client, logs its turns, and exits 0 if all went as it should."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from holdfast_client import Lock, Lost, Refused, post


def turn(thread: int, lock: Lock) -> None:
    lock.check()
    with open("/turns/" + os.environ["POD_NAMESPACE"], "a") as log:
        log.write(f"job thread-{thread} {thread} {lock.token} {time.time()}\n")


def take_turns(thread: int) -> None:
    for _ in range(10):
        with Lock("job") as lock:
            turn(thread, lock)
            time.sleep(0.05)
            turn(thread, lock)
        assert not lock.held()


def refusal(lock: Lock) -> str:
    try:
        with lock:
            return "granted"
    except Refused as refused:
        return refused.reason


def outlast_the_lease() -> None:
    with Lock("job", item="größe 42") as lock:
        time.sleep(12)
        lock.check()
        assert refusal(Lock("job", item="größe 42", wait=1)) == "Held"
    assert refusal(Lock("job", item="größe 42", wait=30)) == "granted"


def lose_the_lock() -> None:
    with Lock("job", item="lost") as lock:
        post("/v1/locks/job/release", lock._claim, 30)
        try:
            while True:
                lock.check()
                time.sleep(0.1)
        except Lost:
            assert not lock.held()


with ThreadPoolExecutor(4) as pool:
    threads = [pool.submit(take_turns, thread) for thread in (1, 2)]
    for thread in [*threads, pool.submit(outlast_the_lease), pool.submit(lose_the_lock)]:
        thread.result()
assert refusal(Lock("missing")) == "NotFound"
