"""The `serve` and `demo` commands."""

import ipaddress
import os
import secrets
import shlex
import signal
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from jobkeel.app.settings import environment
from jobkeel.cli.output import banner, log_format_option
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.cli.values import DURATION, PORT, SIZE, Parsed, count_option
from jobkeel.errors import ConfigurationError
from jobkeel.web_settings import WebSettings
from jobkeel.worker import logs

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000
NETWORK = Parsed("address", lambda text: str(ipaddress.ip_network(text)))


def _generate_token() -> str | None:
    """None if the user has set one."""
    return None if environment("TOKEN") else secrets.token_urlsafe(24)


def _announce(title: str, address: str, generated_token: str | None) -> None:
    login = f"/login?token={generated_token}" if generated_token else "/"
    banner(title, {"dashboard": address + login, "api": f"{address}/api/v1"})


@click.command()
@click.option("--host", default=DEFAULT_HOST, show_default=True)
@click.option("--port", type=PORT, default=DEFAULT_PORT, show_default=True, help="0 for any.")
@count_option(
    "--max-pending",
    WebSettings.max_pending,
    "Unfinished submitted jobs, above which the answer is 503.",
)
@count_option("--rate-limit", WebSettings.rate_limit, "Submissions a minute for each client.")
@click.option("--uploads", metavar="FOLDER|URL", help="Where uploads go. Workers must reach it.")
@click.option(
    "--max-upload", type=SIZE, default=f"{WebSettings.max_upload // 2**20}M", show_default=True
)
@count_option("--max-columns", WebSettings.max_columns, "Of a CSV file.")
@count_option("--max-field-bytes", WebSettings.max_field_bytes)
@click.option(
    "--trusted-proxy",
    type=NETWORK,
    multiple=True,
    help="An address or network whose X-Forwarded headers count; may be repeated.",
)
@click.option("--root-path", default="", metavar="PATH", help="What a proxy strips from URLs.")
@log_format_option
@pass_invocation
def serve(
    invocation: Invocation,
    /,
    host: str,
    port: int,
    trusted_proxy: tuple[str, ...],
    root_path: str,
    log_format: str,
    **options: Any,
) -> None:
    """Serve the REST API and the dashboard.

    The token is JOBKEEL_TOKEN, or else is generated and printed in a login link.
    JOBKEEL_READ_TOKEN gives read-only access.
    """
    from jobkeel.web import create_app, server

    if root_path and not (root_path.startswith("/") and root_path.isascii()):
        raise click.BadParameter("must be an ASCII path such as /jobs", param_hint="--root-path")
    generated = _generate_token()
    web = create_app(invocation.app, token=generated, **options)
    invocation.app.connections()  # a missing driver should stop the start
    logs.configure(log_format, quiet=False)
    # Once it has shut down, uvicorn raises its signal again. Make SIGTERM exit cleanly too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), server.listen(host, port) as listener:
        address = server.address(listener)
        if log_format == "json":
            login = {"login": f"{address}/login?token={generated}"} if generated else {}
            logs.log.info("Serving", extra={"jobkeel": {"address": address, **login}})
        else:
            _announce("jobkeel serve", address, generated)
        server.server(web, trusted_proxy, root_path).run([listener])


@click.command()
@click.option("--host", default=DEFAULT_HOST, show_default=True)
@click.option("--port", type=PORT, help=f"[default: {DEFAULT_PORT}, or any if that is taken]")
@click.option("--max-time", type=DURATION, help="Exit after this long.")
def demo(host: str, port: int | None, max_time: float | None) -> None:
    """Run a worker and the dashboard on a temporary store, with jobs to watch."""
    from jobkeel.web import create_app, server
    from jobkeel.worker.options import WorkerOptions
    from jobkeel.worker.supervisor.main import Supervisor

    try:
        listener = server.listen(host, DEFAULT_PORT if port is None else port)
    except ConfigurationError:
        if port is not None:
            raise
        listener = server.listen(host, 0)
    generated = _generate_token()
    # The user's own store, broker and storage must stay out of it.
    for name in [name for name in os.environ if name.startswith("JOBKEEL_")]:
        if name != "JOBKEEL_TOKEN":
            del os.environ[name]
    with listener, tempfile.TemporaryDirectory(prefix="jobkeel-demo-") as folder:
        os.environ["JOBKEEL_URL"] = f"sqlite:///{folder}/jobs.db"
        from jobkeel.web import demo as shop

        shop.start(Path(folder))
        logs.configure("text", quiet=False)
        web = server.server(create_app(shop.app, token=generated))
        serving = threading.Thread(target=web.run, args=([listener],), daemon=True)
        serving.start()
        options = WorkerOptions(
            target=f"{shop.__name__}:app",
            processes=2,
            threads=4,
            max_time=max_time or None,
            grace=1,
            quiet=True,
        )

        def announce() -> None:
            _announce("jobkeel demo", server.address(listener), generated)
            reach = f"JOBKEEL_URL={shlex.quote(os.environ['JOBKEEL_URL'])}"
            click.echo(f"From another terminal: {reach} jobkeel -A {options.target} status")
            click.echo("Open the dashboard's link. Ctrl-C stops the demo and removes its data.")

        try:
            Supervisor(shop.app, options).run(announce)
        finally:
            web.should_exit = True
            serving.join()
        counts = shop.app.counts()
        click.echo(f"Stopped. {counts['succeeded']} jobs succeeded and {counts['failed']} failed.")
