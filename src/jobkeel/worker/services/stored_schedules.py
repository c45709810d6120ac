"""The thread that fires stored schedules. It reads only those that are due."""

from collections.abc import Callable, Hashable

from jobkeel.client.stored_schedules import apply_changes
from jobkeel.policy import stored_schedules
from jobkeel.policy.unit_of_work import UnitOfWork
from jobkeel.worker.services import upkeep
from jobkeel.worker.services.threads import Services

MOST_AT_ONCE = 250  # a larger commit would keep other jobs' writes waiting


class StoredScheduler(upkeep.Timers):
    def __init__(self, services: Services, on_first_round: Callable[[], None]) -> None:
        super().__init__(services, [stored_schedules.STORED], MOST_AT_ONCE)
        self._on_first_round = on_first_round
        self._began = services.connection.clock.now()
        self._has_begun = False

    def step(self) -> None:
        if self.services.worker.stop_reason:
            self.services.closing.wait(upkeep.LONGEST_PAUSE)
            return
        if not self._has_begun:
            apply_changes(self.services.connection)
            self._has_begun = True
        super().step()

    def look(self, now: float) -> tuple[Hashable, float]:
        first, due = super().look(now)
        if due > self._began:
            self._on_first_round()
        return first, due

    def act(self) -> bool:
        apply_changes(self.services.connection)  # one that was deleted must not fire
        return super().act()

    def fire(self, unit: UnitOfWork, keys: list[str]) -> None:
        for name, problem in stored_schedules.fire(unit, keys, self._began).items():
            self.services.warn("stored schedule", f"The schedule {name!r} cannot fire: {problem}")

    def _sleep(self, began: float, until_due: float) -> None:
        """Hints are about jobs, so it does not wake for them."""
        self.services.closing.wait(min(until_due, upkeep.LONGEST_PAUSE))
