"""HBase's families and versions in our terms, from the little that its Thrift interface tells."""

import re
from datetime import timedelta
from itertools import pairwise
from typing import TypeAlias

from tabletdb.protocol.bigtable import admin

# A timestamp in milliseconds, and a value.
Version: TypeAlias = tuple[int, bytes]

# Java's largest int: as VERSIONS it means all, and as TTL for ever.
UNLIMITED = (1 << 31) - 1


def has_ttl(seconds: int) -> bool:
    return 0 < seconds < UNLIMITED


def gc_rule(versions: int, ttl_seconds: int, min_versions: int) -> bytes:
    rules = [admin.GcRule(max_num_versions=versions)] if versions < UNLIMITED else []
    if has_ttl(ttl_seconds):
        aged = admin.GcRule(max_age=timedelta(seconds=ttl_seconds))
        spared = admin.GcRule(max_num_versions=min_versions)
        rules.append(admin.GcRule(intersection={"rules": [aged, spared]}) if min_versions else aged)
    if len(rules) > 1:
        rules = [admin.GcRule(union={"rules": rules})]
    return bytes(rules[0].SerializeToString()) if rules else b""


def min_versions_in(descriptor: str, family: str) -> int | None:
    """From a table's descriptor, as HBase's shell prints it."""
    found = re.search(rf"\{{NAME => '{re.escape(family)}'(?:(?!\{{NAME => ).)*?, MIN_VERSIONS => '(\d+)'", descriptor)
    return int(found[1]) if found else None


def by_column(newest: list[Version], versions: list[Version]) -> list[list[Version]] | None:
    """Cut a family's versions, which come in order but without qualifiers, at each column's newest one.

    None if that can be done in several ways or in none, as when the row was written between the two reads.
    """
    firsts = set(newest)
    starts = [place for place, version in enumerate(versions) if version in firsts]
    if [versions[start] for start in starts] != newest or starts[0]:
        return None
    columns = [versions[start:end] for start, end in pairwise([*starts, len(versions)])]
    descends = all(newer[0] > older[0] for column in columns for newer, older in pairwise(column))
    return columns if descends else None
