"""The errors that cross the wire, one class for each gRPC status code that we use."""

from typing import ClassVar


class TabletDBError(Exception):
    """The base of every error that tabletdb raises on purpose."""

    code: ClassVar[int] = 13
    # It is a write's outcome as its tablet's ledger has it, so it holds for every attempt.
    settled = False
    # A serialized google.rpc.Status, for Google's clients.
    details = b""


class InvalidArgument(TabletDBError, ValueError):
    code = 3


class DeadlineExceeded(TabletDBError):
    code = 4


class OutcomeUnknown(DeadlineExceeded):
    """Time ran out on a write that may or may not have been applied."""


class NotFound(TabletDBError):
    code = 5


class AlreadyExists(TabletDBError):
    code = 6


class PermissionDenied(TabletDBError):
    code = 7


class ResourceExhausted(TabletDBError):
    code = 8


class FailedPrecondition(TabletDBError):
    code = 9


class Aborted(FailedPrecondition):
    """What the call meant to change has been changed by another. Only Google's clients see its own code."""


class NotServed(TabletDBError):
    """This server did nothing: it does not serve the tablet, is not the master, or has no room at the moment."""

    code = 10


class Unimplemented(TabletDBError):
    code = 12


class Unavailable(TabletDBError):
    """No answer came, so the call may or may not have been carried out."""

    code = 14


class Refused(Unavailable):
    """Nothing listens at the address."""


class Damaged(TabletDBError):
    """Stored bytes are missing or fail their checksum. The message names the file."""

    code = 15


class Unauthenticated(TabletDBError):
    code = 16


_BY_CODE = {error.code: error for error in TabletDBError.__subclasses__()}


def error_from(code: int, message: str, settled: bool = False) -> TabletDBError:
    kind = OutcomeUnknown if settled and code == OutcomeUnknown.code else _BY_CODE.get(code, TabletDBError)
    error = kind(message)
    error.settled = settled
    return error


def copy_of(error: TabletDBError) -> TabletDBError:
    """An error that is kept must have no traceback, which would hold its callers' requests in a cycle."""
    copy = type(error)(*error.args)
    copy.__cause__, copy.settled = error.__cause__, error.settled
    return copy
