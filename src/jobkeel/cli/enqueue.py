"""The `enqueue` command."""

import inspect
import json
import re
from contextlib import suppress
from contextvars import Context
from difflib import get_close_matches
from typing import Any, get_type_hints

import click
import msgspec

from jobkeel.app.application import App
from jobkeel.cli.choosing import names_ending_in
from jobkeel.cli.output import json_option, print_json, say
from jobkeel.cli.root import Invocation, pass_invocation
from jobkeel.cli.values import DURATION, MOMENT, Parsed
from jobkeel.definitions.call import Call
from jobkeel.definitions.registry import AnyJob
from jobkeel.errors import ConfigurationError, InvalidArguments
from jobkeel.handles.criteria import words_by_name


def _json_object(text: str) -> dict[str, msgspec.Raw]:
    try:
        return msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f'expected a JSON object, such as {{"month": 6}} ({error})') from None


@click.command()
@click.argument("name")
@click.argument("words", nargs=-1, metavar="[[PARAMETER=]VALUE]...")
@click.option("--args", "given", type=Parsed("json", _json_object), help="Arguments, as an object.")
@click.option("--queue", help="In place of the job's own.")
@click.option("--priority", type=int, help="Higher runs first.")
@click.option("--fair-weight", type=float, help="Its key's turns, for each of another key's.")
@click.option("--delay", type=DURATION, help="Such as 90s, 10m or 2h.")
@click.option("--at", type=MOMENT, help="Such as 2030-01-31T09:00Z.")
@click.option("--tag", "tags", multiple=True, help="May be repeated.")
@click.option("--context", multiple=True, metavar="NAME=VALUE", help="Set a carried variable.")
@click.option("--id", "job_id", help="A second enqueue with the same id stores nothing.")
@click.option("--connection", help="In place of the job's own.")
@click.option("--wait", is_flag=True, help="Wait for the job, and print its result.")
@click.option("--timeout", type=DURATION, help="Stop waiting after this long.")
@json_option
@pass_invocation
def enqueue(
    invocation: Invocation,
    /,
    name: str,
    words: tuple[str, ...],
    given: dict[str, Any] | None,
    context: tuple[str, ...],
    job_id: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Enqueue a job, and print its id.

    Each value is read as its parameter's annotation says. NAME may leave out the module.

    \b
        jobkeel enqueue monthly_report user_id=7 month=6 year=2026
    """
    if timeout is not None and not wait:
        raise click.UsageError("--timeout is for --wait. The job's own is set in its code.")
    job = job_named(invocation.app, name)
    call = Call(job, job.signature.from_json(read_arguments(job, words, given or {})))
    chosen = {option: value for option, value in options.items() if value not in (None, ())}
    handle = carrying(invocation.app, context).run(call.enqueue, id=job_id, **chosen)
    if handle.duplicate:
        say("That job is there already, so nothing was stored.", err=True)
    if wait:
        handle.result(timeout)
        shown = handle.info().to_dict()
        print_json(shown if as_json else shown["result"])
    elif as_json:
        print_json({"id": handle.id, "duplicate": handle.duplicate})
    else:
        say(handle.id)


def carrying(app: App, pairs: tuple[str, ...]) -> Context:
    """Each value is JSON if it can be read so and its variable takes that, and otherwise text."""
    carried, values = app.registry.carried, {}
    for name, word in words_by_name(pairs).items():
        try:
            values[name] = msgspec.json.decode(str(word), type=msgspec.Raw)
            carried.given({name: values[name]})
        except (ValueError, RecursionError, InvalidArguments):
            values[name] = msgspec.Raw(json.dumps(word).encode())
    return carried.given(values)


def job_named(app: App, name: str) -> AnyJob:
    if job := app.registry.get(name):
        return job
    names = [job.name for job in app.registry if not job.is_hook]
    matches = names_ending_in(app, name)
    if len(matches) == 1:
        return app.registry[matches[0]]
    near = matches or get_close_matches(name, names, n=5, cutoff=0)
    raise ConfigurationError(f"No single job is named {name!r}. The closest: {', '.join(near)}")


def read_arguments(job: AnyJob, words: tuple[str, ...], given: dict[str, Any]) -> dict[str, Any]:
    arguments, unnamed = dict(given), iter(job.signature.parameters)
    for word in words:
        match = re.fullmatch(r"([^\W\d]\w*)=(.*)", word, re.DOTALL)
        name, text = match.groups() if match else (next(unnamed, None), word)
        if name is None:
            known = ", ".join(job.signature.parameters) or "none"
            raise InvalidArguments(f"{job.name}: too many arguments; it has {known}")
        if name in arguments:
            raise InvalidArguments(f"{job.name}: argument {name!r} is given twice")
        arguments[name] = _value(job, name, text)
    return arguments


def _value(job: AnyJob, name: str, text: str) -> Any:
    """The text itself if the annotation takes text, so that 007 and 1.10 keep their digits."""
    with suppress(NameError, TypeError, ValueError):
        annotation = get_type_hints(inspect.unwrap(job.function)).get(name, Any)
        if annotation is not Any:
            msgspec.convert(text, annotation)
            return text
    try:
        return msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return text
