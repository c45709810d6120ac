"""Reading Prometheus metrics."""

from pathlib import Path
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

DEPLOY = Path(__file__).parents[2] / "deploy"


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for f in text_string_to_metric_families(text) for s in f.samples]

    @classmethod
    def of(cls, port):
        """Empty while nothing listens there."""
        try:
            with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30) as response:
                return cls(response.read().decode())
        except OSError:
            return cls("")

    def __call__(self, metric, /, **labels):
        """The sum of the samples that have these labels, or None if there is none."""
        named = [sample for sample in self.samples if sample.name == metric]
        values = [sample.value for sample in named if labels.items() <= sample.labels.items()]
        return sum(values) if values else None
