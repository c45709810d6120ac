import threading
from types import SimpleNamespace

from jobkeel.spawn.duty import Duty
from jobkeel.spawn.post import Post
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

    class ObservedPost(Post):
        @property
        def rung_at(self):
            if folder.is_file():
                looked.set()
            return super().rung_at

    looked, post = threading.Event(), ObservedPost(folder / "spawn")
    supervisor = SimpleNamespace(worker=SimpleNamespace(connections=[], stop_reason=None), run=run)
    duty = Duty(supervisor, post, lambda: None, None)
    worker = threading.Thread(target=duty.run, args=(lambda: None,), daemon=True)
    worker.start()
    wait_until(lambda: not worker.is_alive(), 10)
    assert not post.is_held
