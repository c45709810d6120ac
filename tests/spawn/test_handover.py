import threading
from types import SimpleNamespace

from jobkeel.spawn.handover import Handover
from jobkeel.spawn.lock import SpawnLock
from tests.support.waiting import wait_until


def test_a_worker_ends_although_its_folder_has_become_unusable(tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()

    def run(on_start):
        folder.rename(tmp_path / "elsewhere")
        folder.touch()
        wait_until(looked.is_set)
        supervisor.worker.stop_reason = "empty"
        return "empty"

    class ObservedLock(SpawnLock):
        @property
        def woken_at(self):
            if folder.is_file():
                looked.set()
            return super().woken_at

    looked, lock = threading.Event(), ObservedLock(folder / "spawn")
    supervisor = SimpleNamespace(worker=SimpleNamespace(connections=[], stop_reason=None), run=run)
    handover = Handover(supervisor, lock, lambda: None, None)
    worker = threading.Thread(target=handover.run, args=(lambda: None,), daemon=True)
    worker.start()
    wait_until(lambda: not worker.is_alive(), 10)
    assert not lock.is_held
