"""What programs do with a ProcessPoolExecutor. With `runrig` as its argument it uses that."""

import asyncio
import dataclasses
import functools
import os
import sys
import threading
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, as_completed, wait

if sys.argv[1] == "runrig":
    from runrig import Executor as ProcessPoolExecutor

WORDS = None


@dataclasses.dataclass(frozen=True, order=True)
class Score:
    text: str
    known: int


class TooShort(ValueError):
    pass


def load(words):
    global WORDS
    WORDS = set(words)


def score(text, least=1):
    if len(text) < least:
        raise TooShort(text)
    return Score(text, sum(word in WORDS for word in text.split()))


def greet(name):
    print("hello,", name, flush=True)
    print("greeted", name, file=sys.stderr, flush=True)


def touch(path):
    open(path, "w").close()


def chain(pool):
    """Each callback submits the next call."""
    found, done = [], threading.Event()

    def step(future):
        found.append(future.result())
        if len(found) == 4:
            done.set()
        else:
            pool.submit(pow, found[-1], 2).add_done_callback(step)

    pool.submit(abs, -2).add_done_callback(step)
    done.wait()
    return found


async def gather(pool):
    loop = asyncio.get_running_loop()
    calls = [loop.run_in_executor(pool, functools.partial(score, least=2), t) for t in ("a b", "a")]
    return await asyncio.gather(*calls, return_exceptions=True)


def main():
    texts = ["a b c", "b b", "d"]
    with ProcessPoolExecutor(2, initializer=load, initargs=("ab",)) as pool:
        print(list(pool.map(score, texts)), list(pool.map(pow, range(9), range(7), chunksize=3)))
        futures = [pool.submit(score, text, least=2) for text in texts]
        print(futures[2] in wait(futures, return_when=FIRST_EXCEPTION).done)
        print(sorted(each.result() for each in as_completed(futures) if not each.exception()))
        try:
            list(pool.map(score, texts, [2, 2, 2]))
        except TooShort as error:
            print(repr(error), "raise TooShort(text)" in str(error.__cause__))
        print(type(pool.submit(id, threading.Lock()).exception()), flush=True)
        pool.submit(greet, "world").result()
        print(chain(pool), asyncio.run(gather(pool)))
        print(len(pool.submit(bytes.upper, bytes(9 << 20)).result()))
        print(pool.submit(os.getcwd).result() == os.getcwd(), pool.submit(os.getenv, "X").result())
        pool.map(touch, (f"{sys.argv[1]}-{number}" for number in range(3)))
        later = pool.map(abs, range(-5, 0))
    print(list(later), sum(name.startswith(sys.argv[1]) for name in os.listdir()))
    try:
        pool.submit(abs, 1)
    except RuntimeError as error:
        print(error, flush=True)
    ProcessPoolExecutor(1).submit(greet, "at exit")


if __name__ == "__main__":
    main()
