"""The sizes of one run, which its workers read from the environment."""

import json
import os
from dataclasses import asdict, dataclass

VARIABLE = "BENCH_FLEET"


@dataclass(frozen=True)
class Settings:
    workers: int = 1
    slots: int = 4  # of each worker
    latency_ms: float = 2  # added to each round trip to the store
    job_ms: float = 50
    jobs: int = 25_000
    seconds: float = 5  # of measuring
    warm_up: float = 3  # seconds, and a third of one more for each worker
    limit: int = 50
    rate: int = 200
    threads: int = 16  # that enqueue
    queues: int = 1
    names: int = 0
    schedules: int = 0
    large: int = 500  # jobs
    kb: int = 900  # of each large job

    def environment(self):
        return {VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def inherited(cls):
        return cls(**json.loads(os.environ.get(VARIABLE, "{}")))
