"""Any filter, one stored cell at a time, so that memory does not grow with the row.

Interleaves multiply cells, so each step works on the counted copies of one cell. A condition needs to have seen its
whole input, so a row is read once more for each condition that it reaches.
"""

from collections.abc import Callable, Iterator

from tabletdb.tabletserver.read._scan import Scanner
from tabletdb.tabletserver.read.filters import tree
from tabletdb.tabletserver.read.filters.tree import Node

# Family id, family name, qualifier, timestamp, value, visibility.
Cell = tuple[int, bytes, bytes, int, bytes, bytes]
# Label (empty for none), whether the value is stripped, and how many. Sorted, which is also their order in the row.
Copies = list[tuple[bytes, bool, int]]
Step = Callable[[Cell, Copies], Copies]

_ORIGINAL: Copies = [(b"", False, 1)]
_STEPS_PER_SLICE = 1500


class GeneralFilter:
    def __init__(self, node: Node, scanner: Scanner) -> None:
        self._node = node
        self._scanner = scanner
        self._steps = 0

    def cells(self) -> Iterator[tuple[Cell, Copies] | None]:
        """The output for the scanner's current row, with None wherever it is time to let others run."""
        scanner = self._scanner
        verdicts: dict[Node, bool] = {}
        first = scanner.take()
        is_whole = not scanner.in_row
        if is_whole and not first:
            return
        while True:
            run = _Pass(self._node, scanner.row, verdicts)
            self._steps += run.size
            for cell in first if is_whole else self._long_row(first):
                if cell is None or self._steps >= _STEPS_PER_SLICE:
                    self._steps = 0
                    yield None
                if cell is None:
                    continue
                self._steps += run.size + (len(cell[4]) >> 8)
                copies = run.output(cell)
                if run.predicate_met:
                    break
                if copies and run.undecided is None:
                    yield cell, copies
            if run.undecided is None:
                return
            verdicts[run.undecided] = run.predicate_met
            if not is_whole:
                scanner.restart_row()
                first = []

    def _long_row(self, first: list[Cell]) -> Iterator[Cell | None]:
        yield from first
        while self._scanner.in_row:
            yield None
            self._scanner.refresh()
            yield from self._scanner.take()


class _Pass:
    """One reading of a row. It decides the first condition without a verdict; if there is none, its output counts."""

    def __init__(self, node: Node, row: bytes, verdicts: dict[Node, bool]) -> None:
        self._row = row
        self._verdicts = verdicts
        self._sunk: Copies = []
        self.size = 0
        self.undecided: tree.Condition | None = None
        self.predicate_met = False
        self._root = self._step(node)

    def output(self, cell: Cell) -> Copies:
        copies = self._root(cell, _ORIGINAL)
        if self._sunk:
            copies, self._sunk = _merged(copies + self._sunk), []
        return copies

    def _step(self, node: Node) -> Step:
        self.size += 1
        if self.undecided:
            return _nothing
        match node:
            case tree.Chain(members):
                return _chain([self._step(member) for member in members])
            case tree.Interleave(members):
                steps = [self._step(member) for member in members]
                return lambda cell, copies: _merged([copy for step in steps for copy in step(cell, copies)])
            case tree.Values():
                return lambda cell, copies: [copy for copy in copies if node.passes(b"" if copy[1] else cell[4])]
            case tree.Columns():
                return _columns(node)
            case tree.Times(since, before):
                return lambda cell, copies: copies if since <= cell[3] < before else []
            case tree.Versions(count):
                return _window(0, count, per_column=True)
            case tree.Window(start, end):
                return _window(start, end, per_column=False)
            case tree.Strip():
                return lambda _, copies: _merged([(label, True, count) for label, _, count in copies])
            case tree.Label(text):
                return lambda _, copies: [(text, stripped, count) for _, stripped, count in copies]
            case tree.Rows():
                return self._rows(node)
            case tree.Condition():
                return self._condition(node)
            case tree.Sink():
                return self._sink

    def _rows(self, node: tree.Rows) -> Step:
        # Remembered, since a sample must fall the same way in every pass.
        if node not in self._verdicts:
            self._verdicts[node] = bool(node.test(self._row))
        return _everything if self._verdicts[node] else _nothing

    def _condition(self, node: tree.Condition) -> Step:
        if node in self._verdicts:
            return self._step(node.if_true if self._verdicts[node] else node.if_false)
        predicate = self._step(node.predicate)
        if self.undecided:
            return predicate
        self.undecided = node

        def decide(cell: Cell, copies: Copies) -> Copies:
            self.predicate_met = bool(predicate(cell, copies))
            return []

        return decide

    def _sink(self, _: Cell, copies: Copies) -> Copies:
        self._sunk += copies
        return []


def _everything(_: Cell, copies: Copies) -> Copies:
    return copies


def _nothing(_: Cell, copies: Copies) -> Copies:
    return []


def _chain(steps: list[Step]) -> Step:
    def step(cell: Cell, copies: Copies) -> Copies:
        for link in steps:
            copies = link(cell, copies)
            if not copies:
                break
        return copies

    return steps[0] if len(steps) == 1 else step


def _columns(node: tree.Columns) -> Step:
    def step(cell: Cell, copies: Copies) -> Copies:
        qualifier = cell[2]
        in_range = cell[0] in node.families and node.start <= qualifier and (node.end is None or qualifier < node.end)
        return copies if in_range and (node.test is None or node.test(qualifier)) else []

    return step


def _window(start: int, end: int, *, per_column: bool) -> Step:
    position = 0
    column = None

    def step(cell: Cell, copies: Copies) -> Copies:
        nonlocal position, column
        if per_column and cell[:3] != column:
            column, position = cell[:3], 0
        kept = []
        for label, stripped, count in copies:
            inside = (position + count if end == tree.UNBOUNDED else min(position + count, end)) - max(position, start)
            if inside > 0:
                kept.append((label, stripped, inside))
            position += count
        return kept

    return step


def _merged(copies: Copies) -> Copies:
    if len(copies) < 2:
        return copies
    counts: dict[tuple[bytes, bool], int] = {}
    for label, stripped, count in copies:
        counts[label, stripped] = counts.get((label, stripped), 0) + count
    return sorted((label, stripped, count) for (label, stripped), count in counts.items())
