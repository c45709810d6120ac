"""Roll-ups of this worker's runs."""

from jobkeel.worker.link import Link


def attach(link: Link) -> None:
    pass
