"""The thread that fires schedules, many in one commit."""

import heapq
import random
import threading
from collections.abc import Callable
from functools import partial

from jobkeel.definitions.schedules import Schedule
from jobkeel.errors import StoreUnavailable
from jobkeel.model.changes import CHUNK
from jobkeel.policy.schedules import cursor_key
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.services.stored_schedules import StoredScheduler
from jobkeel.worker.services.threads import Services

MOST_AT_ONCE = 200
LONGEST_PAUSE = 1.0  # the store's clock may jump
AFTER_FAILURE = 1.0
STORED_ONES = 0  # stands for the stored schedules in `untried`, which holds the lists' ids
# Seconds for which --stop-when-empty waits on schedules in a custom time zone, which may hang.
FIRST_ROUND_WAIT = 10.0


class Scheduler:
    def __init__(
        self, services: Services, schedules: list[Schedule], on_first_round: Callable[[], None]
    ) -> None:
        self._services = services
        self._schedules = schedules
        self._on_first_round = on_first_round
        self._began = services.connection.clock.now()
        self._heap = [(0.0, number) for number in range(len(schedules))]  # by when each is due

    def step(self) -> None:
        services, heap = self._services, self._heap
        now = services.connection.clock.now()
        if heap[0][0] > 0.0:
            self._on_first_round()
        if heap[0][0] > now or services.worker.stop_reason:
            pause = LONGEST_PAUSE if services.worker.stop_reason else heap[0][0] - now
            services.closing.wait(min(pause, LONGEST_PAUSE))
            return
        due: list[tuple[float, int]] = []
        while heap and heap[0][0] <= now and len(due) < MOST_AT_ONCE:
            due.append(heapq.heappop(heap))
        again: dict[int, float] = {}
        try:
            self._fire([number for _, number in due], again)
        finally:
            for at, number in due:
                heapq.heappush(heap, (again.get(number, at), number))

    def _fire(self, numbers: list[int], again: dict[int, float]) -> None:
        """If that fails, try each half, so that one bad schedule holds up no other."""
        services = self._services
        try:
            decide = partial(self._decide, numbers=numbers)
            upcoming, had_rival = services.connection.transact(decide, patience=0.5)
        except StoreUnavailable:
            raise
        except Exception:
            if half := len(numbers) // 2:
                for some in (numbers[:half], numbers[half:]):
                    with services.surviving("schedules"):
                        self._fire(some, again)
                return
            again[numbers[0]] = services.connection.clock.now() + AFTER_FAILURE
            raise
        again |= upcoming
        if had_rival and len(numbers) == MOST_AT_ONCE:  # let that worker get ahead
            services.closing.wait(random.uniform(0.1, 0.5))

    def _decide(self, unit: UnitOfWork, numbers: list[int]) -> tuple[dict[int, float], bool]:
        unit.load_cells(cursor_key(self._schedules[number].identity) for number in numbers)
        upcoming = {}
        for number in numbers:
            upcoming[number] = min(self._schedules[number].fire(unit, self._began), unit.now + 3600)
            if len(unit.after) >= CHUNK:
                break
        return upcoming, unit.conflicts > 0


def start(services: Services) -> None:
    """Schedules in a time zone of the app's own get a thread apart, as its code may hang."""
    address = services.connection.address  # a schedule may use another name for this store
    own = [each for each in services.worker.app.schedules if each.connection.address == address]
    apart = [each for each in own if each.has_custom_zone]
    sets = [[each for each in own if not each.has_custom_zone], apart]
    untried = {id(schedules) for schedules in sets if schedules} | {STORED_ONES}

    def tried(key: int) -> None:
        untried.discard(key)
        if not untried and not services.state.kept_up.is_set():
            services.state.kept_up.set()
            services.state.to_claim.set()

    services.start("stored schedules", StoredScheduler(services, partial(tried, STORED_ONES)).step)
    for schedules in filter(None, sets):
        step = Scheduler(services, schedules, partial(tried, id(schedules))).step
        services.start("schedules", step, awaited=not schedules[0].has_custom_zone)
    if apart:
        giving_up = threading.Timer(FIRST_ROUND_WAIT, tried, [id(apart)])
        giving_up.daemon = True
        giving_up.start()
