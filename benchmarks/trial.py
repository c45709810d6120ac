"""One trial of one queue on one back end, in a fresh process. It prints one line of JSON."""

import asyncio
import importlib
import json
import os
import random
import statistics
import sys
import time

import uvloop

from benchmarks import servers, stopwatch

JOBS, WARM_UP, SINGLES, BULK, PINGS = 40_000, 20, 500, 1000, 100


async def rate(action, arguments, count):
    began = time.perf_counter()
    for argument in arguments:
        await action(argument)
    return count / (time.perf_counter() - began)


def drain(peer, opened):
    """Jobs a second, until the last one has started and the store shows none unfinished."""
    times = stopwatch.slots()
    for number in range(1, JOBS + 1):
        if not times[number]:
            stopwatch.wait_for(lambda number=number: times[number], timeout=120)
    ended = max(times[1 : JOBS + 1])
    while True:
        looked = time.monotonic()
        if not peer.unfinished():
            return JOBS / (ended - opened)
        ended = looked
        time.sleep(0.01)


async def pick_up(peer):
    """The median time, in ms, from the call of enqueue to the job's start on an idle worker."""
    gaps, sent = random.Random(0), {}
    await asyncio.sleep(0.5)
    for number in range(JOBS + 1, JOBS + PINGS + 1):
        sent[number] = time.monotonic()
        await peer.enqueue(number)
        await asyncio.sleep(gaps.uniform(0.02, 0.06))
    times = stopwatch.slots()
    stopwatch.wait_for(lambda: all(times[number] for number in sent))
    return 1000 * statistics.median(times[number] - at for number, at in sent.items())


async def main(name, backend):
    os.environ["BENCH_BACKEND"] = backend
    servers.wipe(backend)
    stopwatch.reset()
    peer = importlib.import_module(f"benchmarks.peers.{name}_peer")
    await peer.prepare()
    numbers = range(1, JOBS + 1)
    await rate(peer.enqueue, numbers[:WARM_UP], WARM_UP)
    singles, rest = numbers[WARM_UP : WARM_UP + SINGLES], numbers[WARM_UP + SINGLES :]
    bulks = [rest[start : start + BULK] for start in range(0, len(rest), BULK)]
    figures = {
        "enqueue": await rate(peer.enqueue, singles, SINGLES),
        "bulk": await rate(peer.enqueue_many, bulks, len(rest)),
    }
    if servers.URLS[backend] == servers.POSTGRES:
        servers.postgres("ANALYZE")  # as autovacuum soon would
    with stopwatch.running(peer.WORKERS) as processes:
        figures["drain"] = drain(peer, stopwatch.open_gate(2))
        figures["memory"] = stopwatch.megabytes(processes())
        figures["pick_up"] = await pick_up(peer)
    print(json.dumps(figures), flush=True)
    os._exit(0)  # some peers' pools would keep the process alive


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
