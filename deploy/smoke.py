#!/usr/bin/env python3
"""Send a `noop` job through the API, and wait for a worker to run it. It needs only Python."""

import argparse
import json
import os
import sys
import time
import uuid
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def ask(url: str, deadline: float, body: object = None) -> dict:
    """Ask until the API answers, as it may still be starting."""
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    request.add_header("Idempotency-Key", uuid.uuid4().hex)
    if token := os.environ.get("JOBKEEL_TOKEN", "").split(",")[0].strip():
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    while True:
        try:
            with urlopen(request, timeout=15) as response:
                return json.load(response)
        except HTTPError as error:
            if error.code in (401, 403):
                sys.exit(f"The API refused the token ({error.code}). Set JOBKEEL_TOKEN.")
            trouble = f"{url} answered {error.code}: {error.read(300).decode(errors='replace')!r}"
            if error.code < 500 and error.code != 429:
                sys.exit(trouble)
        except (OSError, HTTPException, ValueError) as error:
            trouble = f"{url} does not answer as the API would: {error}"
        if time.monotonic() > deadline:
            sys.exit(trouble)
        time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="The token is JOBKEEL_TOKEN.")
    parser.add_argument("url", nargs="?", default="http://127.0.0.1:8000")
    parser.add_argument("--timeout", type=float, default=60, help="in seconds (default: 60)")
    options = parser.parse_args()
    if not options.url.startswith(("http://", "https://")):
        parser.error("the URL must start with http:// or https://")
    jobs, deadline = f"{options.url.rstrip('/')}/api/v1/jobs", time.monotonic() + options.timeout
    job = ask(jobs, deadline, {"name": "noop", "args": {}})
    while job["state"] != "succeeded":
        if job["state"] in ("failed", "cancelled", "skipped") or time.monotonic() > deadline:
            sys.exit(
                f"The API took job {job['id']}, but it is {job['state']}. "
                "Check that a worker serves the queue 'default': jobkeel doctor"
            )
        time.sleep(0.2)
        job = ask(f"{jobs}/{job['id']}", deadline)
    print(f"Job {job['id']} went through the API, the store and a worker.")


if __name__ == "__main__":
    main()
