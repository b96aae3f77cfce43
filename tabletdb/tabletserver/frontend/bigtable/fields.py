"""Fields that many of Google's requests share: resource names, update masks, paging and times."""

import re
from collections.abc import Collection, Sequence
from functools import reduce

from google.protobuf.timestamp_pb2 import Timestamp

from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.names import TableName

PROJECT = "projects/*"
INSTANCE = "projects/*/instances/*"
CLUSTER = "projects/*/instances/*/clusters/*"
APP_PROFILE = "projects/*/instances/*/appProfiles/*"
TABLE = "projects/*/instances/*/tables/*"
BACKUP = "projects/*/instances/*/clusters/*/backups/*"

# In a list call's parent, this stands for every instance or cluster.
ALL = "-"

_LARGEST_PAGE = 1000


def parts_of(name: str, form: str, field: str) -> tuple[str, ...]:
    match = re.fullmatch(form.replace("*", "([^/]{1,256})"), name)
    if not match:
        raise InvalidArgument(f"{field} {name[:200]!r} is not of the form {form}")
    return match.groups()


def table_name(name: str, field: str) -> str:
    parts_of(name, TABLE, field)
    return str(TableName.parse(name))


def instance_of(name: str) -> str:
    return "/".join(name.split("/")[:4])


def id_of(name: str) -> str:
    return name.rpartition("/")[2]


def masked_fields(mask: Message, allowed: Collection[str]) -> set[str]:
    """The top-level fields that an update mask reaches."""
    if not mask.paths:
        raise InvalidArgument("update_mask must name at least one field")
    for path in mask.paths:
        if path.partition(".")[0] not in allowed:
            raise InvalidArgument(f"update_mask: {path[:80]!r} cannot be updated (these can: {', '.join(allowed)})")
    return {path.partition(".")[0] for path in mask.paths}


def apply_mask(mask: Message, source: Message, target: Message, allowed: Collection[str]) -> None:
    masked_fields(mask, allowed)
    if not mask.IsValidForDescriptor(target.DESCRIPTOR):
        raise InvalidArgument(f"update_mask names a field that {target.DESCRIPTOR.name} does not have")
    # Otherwise a path through a message that `source` lacks would be left alone, not cleared.
    for path in mask.paths:
        *parents, _ = path.split(".")
        if parents:
            reduce(getattr, parents, source).SetInParent()
    mask.MergeMessage(source, target, replace_message_field=True, replace_repeated_field=True)


def page_of(items: Sequence[Message], request: Message, *, by_name: bool = True) -> tuple[Sequence[Message], str]:
    """One page and the next one's token. Paging items in order of name misses none when others are deleted."""
    size, token = getattr(request, "page_size", 0), request.page_token
    if size < 0:
        raise InvalidArgument("page_size must not be negative")
    if not by_name and not re.fullmatch("[0-9]{0,9}", token):
        raise InvalidArgument("page_token is not one that this call returned")
    start = sum(item.name <= token for item in items) if by_name else int(token or 0)
    end = start + min(size or _LARGEST_PAGE, _LARGEST_PAGE)
    if end >= len(items):
        return items[start:], ""
    return items[start:end], items[end - 1].name if by_name else str(end)


def timestamp(time_us: int) -> Timestamp:
    return Timestamp(seconds=time_us // 1_000_000, nanos=time_us % 1_000_000 * 1000)


def microseconds(time: Timestamp) -> int:
    return time.seconds * 1_000_000 + time.nanos // 1000
