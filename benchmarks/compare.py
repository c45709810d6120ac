"""jobkeel and the fastest peer on each back end, taking turns. It also draws the docs' chart."""

import json
import statistics
import subprocess
from collections import defaultdict

from benchmarks import servers

PEERS = {"sqlite": "huey", "postgres": "pgqueuer", "redis": "dramatiq", "rabbitmq": "dramatiq"}
TITLES = {"sqlite": "SQLite", "postgres": "PostgreSQL", "redis": "Redis", "rabbitmq": "RabbitMQ"}
FIGURES = {
    "drain": "Drain, jobs/s",
    "enqueue": "Single enqueue/s",
    "bulk": "Bulk enqueue/s",
    "pick_up": "Pick-up p50, ms",
    "memory": "PSS, MB",
}
ROUNDS = 3
CHART = servers.FOLDER / "drain.svg"


def number(value):
    return f"{value:,.0f}" if value >= 50 else f"{value:.1f}"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles):
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def main():
    entrants = [(name, backend) for backend, peer in PEERS.items() for name in ("jobkeel", peer)]
    trials = defaultdict(list)
    for entrant in [*entrants, ("jobkeel", "mysql")] * ROUNDS:
        output = subprocess.check_output(servers.module("benchmarks.trial", *entrant), timeout=300)
        trials[entrant].append(json.loads(output))
    medians = {
        entrant: {figure: statistics.median(run[figure] for run in runs) for figure in FIGURES}
        for entrant, runs in trials.items()
    }
    header("Back end", "Queue", *FIGURES.values())
    for (name, backend), figures in medians.items():
        row(TITLES.get(backend, "MariaDB"), name, *map(number, figures.values()))
        if name != "jobkeel":
            ours = medians["jobkeel", backend]
            row("", "**ratio**", *(f"**{ours[key] / figures[key]:.2f}x**" for key in FIGURES))
    CHART.write_text(chart({entrant: medians[entrant]["drain"] for entrant in entrants}))
    print(f"\nThe chart is in {CHART}")


def chart(drains):
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 330" font-family="sans-serif" '
        'font-size="13" role="img"><title>Jobs drained a second</title>',
        '<rect width="720" height="330" rx="8" fill="#fff"/>',
        '<text x="20" y="30" font-size="15" font-weight="bold">No-op jobs drained a second</text>',
    ]
    for position, ((name, backend), drain) in enumerate(drains.items()):
        top, width = 52 + 26 * position + 16 * (position // 2), 440 * drain / max(drains.values())
        colour = "#0f766e" if name == "jobkeel" else "#a8b0bb"
        title = TITLES[backend] if name == "jobkeel" else ""
        parts += [
            f'<text x="20" y="{top + 15}" font-weight="bold">{title}</text>',
            f'<text x="190" y="{top + 15}" text-anchor="end">{name}</text>',
            f'<rect x="200" y="{top}" width="{width:.0f}" height="21" rx="3" fill="{colour}"/>',
            f'<text x="{width + 207:.0f}" y="{top + 15}">{round(drain, -2):,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
