"""Locks and unlocks the key "job" with redis-py, as the lines of its input say."""

import sys

import redis


def main(url: str) -> None:
    lock = redis.Redis.from_url(url).lock("job", timeout=600)
    for line in sys.stdin:
        if line.strip() == "unlock":
            lock.release()
            print("unlocked", flush=True)
        else:
            held = lock.acquire(blocking=line.strip() == "lock")
            print("locked" if held else "denied", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
