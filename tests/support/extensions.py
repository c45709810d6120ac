"""Extensions for tests."""

from jobkeel.engine.extension import Extension


class BeforeCommit(Extension):
    def __init__(self, callback):
        self.before_commit = callback
