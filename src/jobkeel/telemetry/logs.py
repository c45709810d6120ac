"""For a program's own logging configuration."""

import logging

from jobkeel.worker.logs import add_job_fields


class JobFilter(logging.Filter):
    """Gives a job's log records the attributes `job_id`, `job_name`, `correlation_id` and so on."""

    def filter(self, record: logging.LogRecord) -> bool:
        return add_job_fields(record)
