"""A bulk job: each enqueue is a job of its own, and one call runs many of them."""

from collections.abc import Callable
from inspect import Parameter
from typing import Any, Generic, TypeVar

from jobkeel.definitions.identity import Definition
from jobkeel.definitions.job import Job, Owner
from jobkeel.definitions.options import JobOptions
from jobkeel.errors import ConfigurationError
from jobkeel.model import checks
from jobkeel.model.changes import CHUNK
from jobkeel.model.checks import Duration

T = TypeVar("T")
R = TypeVar("R")


class BulkJob(Job[[T], R], Generic[T, R]):
    """An enqueue takes one item. A direct call takes a list, as the function does."""

    def __init__(
        self,
        app: Owner,
        function: Callable[..., Any],
        options: JobOptions[Any],
        definition: Definition,
        size: int,
        wait: Duration,
    ) -> None:
        self.bulk_size = checks.whole_number(size, "A bulk job's size", 1, CHUNK)
        self.bulk_wait = checks.seconds(wait, "A bulk job's wait")
        super().__init__(app, function, options, definition)
        kinds = [each.kind for each in self.signature.parameters.values()]
        if kinds not in ([Parameter.POSITIONAL_ONLY], [Parameter.POSITIONAL_OR_KEYWORD]):
            raise ConfigurationError(
                f"{self.name}: a bulk job takes one list, and what Depends gives. "
                "Put an item's fields in a dataclass"
            )

    def __call__(self, items: list[T], /) -> Any:  # type: ignore[override]
        return self.app.runner.call_directly(self, (items,), {})
