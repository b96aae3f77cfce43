"""The states of one epoch of a tablet on its server, and every way between them."""

from enum import Enum, auto


class State(Enum):
    # The server is at its limit of tablets until another has been closed.
    AWAITING_ROOM = auto()
    LOADING = auto()
    # Its loads keep failing, for a reason that another server may not share.
    FAILING_HERE = auto()
    SERVING = auto()
    # It is about to be released, and takes no more large writes.
    WINDING_DOWN = auto()
    # It will never serve again. It may still be storing its last checkpoint.
    ENDED = auto()


class Event(Enum):
    ADMITTED = auto()
    FAILED_HERE = auto()
    # Or has failed in a way that it would on any server.
    PASSED_LOCAL_STEPS = auto()
    # Its first checkpoint is committed, and its table's schema is in force.
    COMMITTED = auto()
    SLOW_RELEASE_BEGUN = auto()
    # It is released, abandoned, or taken away by the master.
    STOPPED = auto()


_TRANSITIONS = {
    State.AWAITING_ROOM: {Event.ADMITTED: State.LOADING},
    State.LOADING: {
        Event.FAILED_HERE: State.FAILING_HERE,
        Event.PASSED_LOCAL_STEPS: State.LOADING,
        Event.COMMITTED: State.SERVING,
    },
    State.FAILING_HERE: {Event.FAILED_HERE: State.FAILING_HERE, Event.PASSED_LOCAL_STEPS: State.LOADING},
    State.SERVING: {Event.SLOW_RELEASE_BEGUN: State.WINDING_DOWN},
    State.WINDING_DOWN: {},
}
SERVING_STATES = frozenset({State.SERVING, State.WINDING_DOWN})


def after(state: State, event: Event) -> State:
    """An epoch may be stopped in any state, and work that was under way then changes nothing."""
    return State.ENDED if event is Event.STOPPED or state is State.ENDED else _TRANSITIONS[state][event]
