from collections.abc import Iterable
from typing import Any

def columns_of(responses: Iterable[bytes], inputs: Iterable[tuple[bytes, bytes | None, bool, bool]]) -> list[list[Any]]:
    """The keys of a page's rows, and then each input's value in them.

    An input is a family, a qualifier or else None for a map of all, whether it has history, and whether it is numeric.
    """
