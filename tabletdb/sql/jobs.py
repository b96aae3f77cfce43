"""What a tablet server and its query worker say to each other: pickles, each after its length.

The server sends a plan's Request, or a Run. The worker answers a Request once. During a Run it asks for each page, and
sends the result in batches. Any job may end with a TabletDBError instead. No message is much over 1 MiB.
"""

import pickle
import struct
from enum import Enum, auto
from typing import NamedTuple

from tabletdb.sql.plan import Statement, Values

LENGTH = struct.Struct("<I")


class Run(NamedTuple):
    statement: Statement
    values: Values
    # Of the statement's rows, how many to leave out, and then how many to give at most.
    offset: int = 0
    limit: int | None = None


class Signal(Enum):
    # From the worker. The answer is the page's responses as bytes and then END_OF_PAGE, or else END_OF_PAGES.
    NEXT_PAGE = auto()
    END_OF_PAGE = auto()
    END_OF_PAGES = auto()


class EndOfBatch(NamedTuple):
    """It follows the pieces, as bytes, of a serialized ProtoRows."""

    # How many of the statement's rows have been dealt with so far, given or not.
    rows: int
    is_last: bool


def framed(message: object) -> bytes:
    return LENGTH.pack(len(data := pickle.dumps(message))) + data
