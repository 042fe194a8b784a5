"""The loads of driver/load.rs on redis-py: URL RETRY_MS LOAD KEY SECONDS TASKS CLIENTS. A task is a thread."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from time import perf_counter as now
from time import sleep

import redis
from redis.lock import Lock

SETTLE = 0.11

Counts = tuple[int, list[float]]


def separate(locks: list[Lock], end: float) -> Counts:
    def task(lock: Lock) -> int:
        pairs = 0
        while now() < end:
            with lock:
                pairs += 1
        return pairs

    with ThreadPoolExecutor(len(locks)) as threads:
        return sum(threads.map(task, locks)), []


def contend(locks: list[Lock], end: float) -> Counts:
    turns: list[Lock] = []
    waits: list[float] = []

    def task(lock: Lock) -> None:
        while (asked := now()) < end:
            with lock:
                waits.append((now() - asked) * 1e3)
                turns.append(lock)

    with ThreadPoolExecutor(len(locks)) as threads:
        list(threads.map(task, locks))
    return sum(before is not after for before, after in pairwise(turns)), waits


def handoff(locks: list[Lock], end: float) -> Counts:
    def wait(lock: Lock) -> float:
        lock.acquire()
        return now()

    times = []
    locks[0].acquire()
    with ThreadPoolExecutor(1) as thread:
        while now() < end:
            granted = thread.submit(wait, locks[1])
            sleep(SETTLE)
            released = now()
            locks[0].release()
            times.append((granted.result() - released) * 1e3)
            locks.reverse()
    locks[0].release()
    return len(times), times


def main(url: str, retry_ms: str, load: str, key: str, seconds: str, tasks: str, connections: str) -> None:
    clients = [redis.Redis.from_url(url) for _ in range(int(connections))]
    for client in clients:
        client.ping()
    names = [f"{key}-{task}" if load == "separate" else key for task in range(int(tasks))]
    locks = [
        clients[task % len(clients)].lock(name, timeout=30, sleep=float(retry_ms) / 1e3, thread_local=False)
        for task, name in enumerate(names)
    ]
    began = now()
    count, times = {"separate": separate, "contend": contend, "handoff": handoff}[load](locks, began + float(seconds))
    print(json.dumps({"count": count, "seconds": now() - began, "times": times}))


if __name__ == "__main__":
    main(*sys.argv[1:])
