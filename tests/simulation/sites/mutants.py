"""Replication with one safeguard taken out, to show that the simulations notice."""

from unittest import mock

from tabletdb.storage import keys
from tabletdb.storage.recovery import load
from tabletdb.storage.tablet import purge
from tabletdb.storage.tablet.tablet import Tablet
from tabletdb.tabletserver.replication import receiver, shipments
from tabletdb.tabletserver.write import mutations


def _without_markers():
    """A delete takes what each site has when it comes, and is then forgotten."""
    return mock.patch("tabletdb.tabletserver.replication.merge.RowMerge._is_deleted", lambda *_: False)


def _purged_at_once(*, markers):
    """Either the markers or the hidden versions, whatever the horizon."""
    find_dead = purge.find_dead

    def hasty(*arguments):
        *arguments, horizon_us = arguments
        arguments[2] = dict(newer := arguments[2])
        early = find_dead(*arguments, keys.MAX_TIMESTAMP)[0]
        arguments[2] = newer
        due, *rest = find_dead(*arguments, horizon_us)
        early = [key for key in early if (keys.family_of(key) == keys.MARKER_FAMILY_ID) == markers]
        return sorted({*due, *early}), *rest

    return mock.patch.object(purge, "find_dead", hasty)


def _without_positions():
    new_entries = receiver._new_entries

    def all_entries(shipment, received, slices):
        return new_entries(shipment, [type(received[0])(start=received[0].start)], slices)

    return mock.patch.object(receiver, "_new_entries", all_entries)


def _without_order():
    can_take = receiver.can_take
    return mock.patch.object(receiver, "can_take", lambda each, at: not each.is_copy or can_take(each, at))


def _without_origins():
    split_value = shipments.split_value

    def from_nowhere(value):
        kind, _, *rest = split_value(value)
        return kind, 0, *rest

    return mock.patch.object(shipments, "split_value", from_nowhere)


def _without_hybrid_clock():
    submit = Tablet.submit

    def by_own_clock(tablet, head, *arguments, **options):
        if head.link:
            head.commit_us = head.stamp_us = 0
        return submit(tablet, head, *arguments, **options)

    return mock.patch.object(Tablet, "submit", by_own_clock)


def _without_joined_positions():
    joined_state = load.joined_state
    return mock.patch.object(load, "joined_state", lambda halves: joined_state([(halves[0][0], b) for _, b in halves]))


# Each gives a context manager.
WITHOUT = {
    "markers": _without_markers,
    "marker-horizon": lambda: _purged_at_once(markers=True),
    "version-horizon": lambda: _purged_at_once(markers=False),
    "bounded-delete-refusal": lambda: mock.patch.object(mutations, "_check_converges", lambda *_: None),
    "position": _without_positions,
    "order": _without_order,
    "origin": _without_origins,
    "hybrid-clock": _without_hybrid_clock,
    "relayed-horizon": lambda: mock.patch.object(shipments, "_other_senders", lambda tablet, link: []),
    "joined-positions": _without_joined_positions,
}
