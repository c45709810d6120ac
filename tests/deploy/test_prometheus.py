"""A real Prometheus, with the stack's own configuration, rules and dashboard."""

import json
import math
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from tests.support.scraping import DEPLOY
from tests.support.servers import free_port, program
from tests.support.waiting import wait_until

RULES = DEPLOY / "prometheus/alerts.yaml"


def promtool(*arguments):
    ended = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_promtool_accepts_the_files_and_each_alert_fires_when_it_should():
    promtool("check", "config", "--syntax-only", DEPLOY / "prometheus/prometheus.yaml")
    promtool("check", "rules", RULES)
    cases = Path(__file__).with_name("alerts.yaml")
    promtool("test", "rules", cases)
    for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]:
        assert f'alertname="{rule["alert"]}"' in cases.read_text()


def start_prometheus(project, api_port, worker_port):
    """The stack's configuration, with this machine's addresses and a shorter interval."""
    settings = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(RULES.with_name(name)) for name in settings["rule_files"]]
    api, worker = settings["scrape_configs"]
    (project.folder / "token").write_text("read-token\n")
    api["authorization"]["credentials_file"] = "token"
    api["static_configs"] = [{"targets": [f"127.0.0.1:{api_port}"]}]
    worker["static_configs"] = [{"targets": [f"127.0.0.1:{worker_port}"]}]
    del worker["dns_sd_configs"]
    (project.folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    project.start(program("prometheus"), *flags, f"--web.listen-address={address}")

    def query(expression):
        for name, value in {"$queue": ".*", "$__rate_interval": "1m"}.items():
            expression = expression.replace(name, value)
        try:
            with urlopen(
                f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
            ) as got:
                values = [float(each["value"][1]) for each in json.load(got)["data"]["result"]]
        except OSError as error:
            assert getattr(error, "code", 503) == 503, expression  # it is still starting
            return []
        return [value for value in values if not math.isnan(value)]

    return query


@pytest.mark.backends("sqlite")
def test_prometheus_scrapes_a_running_system_and_every_panel_has_data(project):
    jobs, api_port, worker_port = project.load("deploy/apps/scraped"), free_port(), free_port()
    query = start_prometheus(project, api_port, worker_port)
    tokens = {"JOBKEEL_TOKEN": "full-token", "JOBKEEL_READ_TOKEN": "read-token"}
    project.start(sys.executable, "-m", "jobkeel", "serve", "--port", api_port, **tokens)
    worker = project.worker("--metrics-port", worker_port, "--queue", "default,mail")
    wait_until(lambda: query("count(jobkeel_runs_total) by (job)")[1:], 60, "both targets")

    jobs.app.enqueue_many([jobs.fine.bind(), jobs.fine.bind(), jobs.broken.bind()])
    jobs.fine.bind().enqueue(queue="unserved")
    wait_until(lambda: query("sum by (job) (jobkeel_runs_total)") == [4, 4], 60)

    dashboard = json.loads((DEPLOY / "grafana/dashboards/jobkeel.json").read_text())
    panels = {panel["title"]: panel["targets"] for panel in dashboard["panels"]}
    for title, targets in panels.items():
        for target in targets:
            wait_until(lambda: query(target["expr"]), 30, f"data for {title!r}")  # noqa: B023
    # Both targets report them, and they are counted once.
    for title in ("Ready", "Failed", "Workers"):
        wait_until(lambda: query(panels[title][0]["expr"]) == [1], 30, title)  # noqa: B023
    wait_until(lambda: query('ALERTS{alertname="JobkeelDeadLetters", alertstate="firing"}'))
    wait_until(lambda: query('ALERTS{alertname="JobkeelNoWorker", queue="unserved"}'))

    worker.terminate()
    wait_until(lambda: query('ALERTS{alertname="JobkeelNoWorker", queue=""}'))
