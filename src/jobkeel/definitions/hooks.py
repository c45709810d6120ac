"""Which hooks a failure calls, and with what options."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jobkeel.model.records import Record
from jobkeel.policy import lifecycle

if TYPE_CHECKING:
    from jobkeel.definitions.registry import Registry


def drafts_for(registry: "Registry", failed: Record) -> Sequence[Record | str]:
    """Today's hooks, or the stored ones where this process does not know the job."""
    if (job := registry.get(failed.name)) is None:
        return failed.hooks
    drafts = []
    for hook in map(registry.__getitem__, job.hooks):
        draft = replace(hook.template[0], args=lifecycle.NO_ARGUMENTS)
        if "queue" not in hook.options and registry.route_for(hook.name).queue is None:
            draft.queue = failed.queue
        hook.add_keys(draft, {})
        drafts.append(draft)
    return drafts
