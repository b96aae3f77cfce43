"""The status page's port when none is given. It follows from the data port, so it is the same at every start."""

from collections.abc import Callable

from tabletdb.protocol.errors import FailedPrecondition

# Below the ports that systems hand to outgoing connections, and far from those that people give a second cluster.
_FIRST = 20_000
_SPAN = 12_000


def usual_page_port(port: int) -> int:
    """0, for any free one, if the data port is any free one too."""
    return port and _FIRST + port % _SPAN


def choose_page_port(port: int, warn: Callable[[str], None]) -> int:
    """Nobody asked for the usual one, so its being taken must not stop the database."""
    if usual := usual_page_port(port):
        from tabletdb.rpc.listener import bind

        try:
            bind("127.0.0.1", usual, "the status page's usual port").close()
        except FailedPrecondition as error:
            warn(f"{error}; taking a free one. Give --http-port for an address that stays")
            return 0
    return usual
