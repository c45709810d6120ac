"""The test kit. pytest loads `plugin` at every start, so `FakeQueue` is imported at first use."""

from typing import TYPE_CHECKING

__all__ = ["FakeQueue"]

if TYPE_CHECKING:
    from jobkeel.app.fake import FakeQueue
else:

    def __getattr__(name):
        if name != "FakeQueue":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from jobkeel.app.fake import FakeQueue

        return FakeQueue
