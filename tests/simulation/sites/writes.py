"""Random writes that often collide, each as a request and as the model's steps."""

import math

from tabletdb.client.mutation import Mutation
from tabletdb.client.values import from_micros
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import admin, v2
from tabletdb.protocol.visibility import Labels
from tabletdb.tabletserver.tablets.scope import Scope
from tests.simulation.loop import EPOCH_US
from tests.simulation.sites.model import AGE_US, Delete, Put

_AGE = {"max_age": {"seconds": AGE_US // 1_000_000}}
_RULES = {
    "all": {},
    "one": {"max_num_versions": 1},
    "two": {"max_num_versions": 2},
    "young": _AGE,
    "either": {"union": {"rules": [{"max_num_versions": 2}, _AGE]}},
    "both": {"intersection": {"rules": [{"max_num_versions": 1}, _AGE]}},
}
FAMILIES = [
    pb.Family(id=number, name=name, gc_rule=admin.GcRule(**rule).SerializeToString())
    for number, (name, rule) in enumerate(_RULES.items(), 1)
]
# The first are too old at once, the next age during a run, and the rest outlast it.
_TIMES_US = [EPOCH_US + seconds * 1_000_000 for seconds in (-20, -3, 100, 200, 300)]


class Writes:
    def __init__(self, random):
        self._random = random
        self._columns = []
        self.move_on()
        self._has_labels = random.random() < 0.3
        self._count = 0

    def move_on(self):
        """To one or two other columns."""
        families = self._random.choices([*_RULES, "one", "one", "one"], k=self._random.choice([1, 1, 2]))
        self._columns = [(family, self._random.choice([b"", b"q"])) for family in families]

    def make(self, owner, rows):
        """The arguments for `owner.write`, for some of these rows."""
        random = self._random
        held = random.choice([None, frozenset(), frozenset([b"x"])]) if self._has_labels else None
        scope = Scope(labels=None if held is None else Labels([label.decode() for label in held]))
        if random.random() < 0.03:
            request = pb.KeyRange(start=rows[0]).SerializeToString()
            return pb.Call.DELETE_RANGE, request, scope, lambda done: [Delete(row, labels=held) for row in done.rows]
        request, steps = v2.MutateRowsRequest(), []
        is_alone = random.random() < 0.7
        for row in random.choices(rows, k=1 if is_alone else 2):
            mutation = Mutation()
            for _ in range(1 if is_alone else random.randint(1, 2)):
                if random.random() < 0.65:
                    steps.append(self._put(mutation, row, held))
                else:
                    steps.append(self._delete(mutation, row, held, is_alone, owner.tablet.schema.role.is_two_way))
            request.entries.add(row_key=row, mutations=mutation.steps)
        return pb.Call.MUTATE_ROWS, request.SerializeToString(), scope, lambda done: steps

    def _put(self, mutation, row, held):
        self._count += 1
        (family, qualifier), time_us = self._random.choice(self._columns), self._random.choice(_TIMES_US)
        visibility = self._random.choice(["", "x"]) if self._has_labels and held != frozenset() else ""
        column, value = f"{family}:{qualifier.decode()}", b"%d" % self._count
        mutation.put({column: value}, timestamp=from_micros(time_us), visibility=visibility or None)
        return Put((row, family, qualifier, visibility.encode(), time_us), value)

    def _delete(self, mutation, row, held, may_be_refused, is_two_way):
        random, (family, qualifier) = self._random, self._random.choice(self._columns)
        if (kind := random.randrange(6)) < 2:
            mutation.delete(family if kind else None)
            return Delete(row, family if kind else None, labels=held)
        # The model knows what such a delete uncovers only where that does not depend on the time.
        may_have_start = family in ("all", "young") or (may_be_refused and (is_two_way or family in ("one", "two")))
        since_us, until_us = sorted(random.sample([0, *_TIMES_US, math.inf], 2))
        since_us = since_us if may_have_start and kind > 3 else 0
        since, until = (from_micros(each) if 0 < each < math.inf else None for each in (since_us, until_us))
        mutation.delete(f"{family}:{qualifier.decode()}", since=since, until=until)
        return Delete(row, family, qualifier, since_us, until_us, held)
