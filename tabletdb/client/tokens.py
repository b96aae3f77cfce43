"""Tokens as callers ask for them, and as the cluster lists them."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from tabletdb.client.values import from_micros
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.access import EVERY_TABLE, check_token, digest_of
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.protocol.names import check_family_name


@dataclass(frozen=True)
class TokenInfo:
    """Grants are as `create_token` takes them, but a table of another instance has its full name."""

    name: str
    read: tuple[str, ...]
    write: tuple[str, ...]
    admin: tuple[str, ...]
    created: datetime
    labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, token: pb.Token, own_prefix: str) -> Self:
        read, write, admin = (
            tuple(_target(grant, own_prefix) for grant in token.grants if grant.right == right)
            for right in (pb.Grant.READ, pb.Grant.WRITE, pb.Grant.ADMIN)
        )
        return cls(token.name, read, write, admin, from_micros(token.created_us), tuple(token.labels))


def _target(grant: pb.Grant, own_prefix: str) -> str:
    view, family = grant.view and f"/{grant.view}", grant.family and f":{grant.family}"
    return grant.table.removeprefix(own_prefix) + view + family


def new_token(
    name: str,
    rights: Mapping["pb.Grant.Right", str | Iterable[str]],
    labels: str | Iterable[str],
    full_name: Callable[[str], str],
) -> tuple[str, pb.Token]:
    """A secret, and the token that has its digest."""
    secret = "tdb_" + secrets.token_urlsafe(32)
    grants = [
        _grant(right, target, full_name)
        for right, targets in rights.items()
        for target in ([targets] if isinstance(targets, str) else targets)
    ]
    held = list(dict.fromkeys([labels] if isinstance(labels, str | bytes) else labels))
    if not all(isinstance(label, str) for label in held):
        raise InvalidArgument(f"each label must be a str: {held[:20]} has another type")
    token = pb.Token(name=name, sha256=digest_of(secret), grants=grants, labels=held)
    check_token(token)
    return secret, token


def _grant(right: "pb.Grant.Right", target: str, full_name: Callable[[str], str]) -> pb.Grant:
    table, colon, family = target.partition(":")
    # An empty family would grant the whole table.
    if colon:
        check_family_name(family)
    table, slash, view = table.partition("/")
    if slash and (not view or "/" in view):
        raise InvalidArgument(f'{target[:200]!r} is not of the form "TABLE/AUTHORIZED_VIEW"')
    return pb.Grant(right=right, table=table if table == EVERY_TABLE else full_name(table), family=family, view=view)
