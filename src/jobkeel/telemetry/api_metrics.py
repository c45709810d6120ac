"""Prometheus metrics of the requests that one process of the REST API has answered."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

REFUSALS = {
    400: "invalid",
    401: "unauthenticated",
    403: "forbidden",
    413: "too_large",
    422: "invalid",
    429: "rate_limited",
    503: "unavailable",
}


class _Requests(Collector):
    def __init__(self, answered: Mapping[tuple[str, int], int]) -> None:
        self._answered = answered

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "jobkeel_api_requests", "Requests to the REST API.", labels=["method", "status"]
        )
        # Every reason starts at zero, so that the first refusal shows as a rise.
        by_reason = Counter(dict.fromkeys(REFUSALS.values(), 0))
        for (method, status), count in sorted(self._answered.items()):
            requests.add_metric([method, str(status)], count)
            if status in REFUSALS:
                by_reason[REFUSALS[status]] += count
        refusals = CounterMetricFamily(
            "jobkeel_api_refusals", "Requests that the REST API refused.", labels=["reason"]
        )
        for reason, count in by_reason.items():
            refusals.add_metric([reason], count)
        yield from (requests, refusals)


def render(answered: Mapping[tuple[str, int], int]) -> bytes:
    """From the number of answers by method and status."""
    return generate_latest(_Requests(answered))
