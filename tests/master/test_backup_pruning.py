"""The master's backup code on a store in memory, which can fail or pause at any call."""

import asyncio
import errno
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tabletdb.master.admin import backups
from tabletdb.master.admin.backup_choice import backup_to_restore, surplus_backups
from tabletdb.master.admin.backup_store import NOTICE_US, BackupStore, files_in
from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import Damaged, FailedPrecondition, NotFound

SNAPSHOT = "projects/p/instances/i/snapshots/s"
STORES = {}


@pytest.fixture(autouse=True)
def stores_in_memory(monkeypatch):
    monkeypatch.setattr(backups, "open_store", STORES.__getitem__)
    yield
    STORES.clear()


class Caller:
    """One process's view of the objects. `around` makes each call."""

    def __init__(self, objects, around):
        self.url, self._objects, self._around = f"memory://{len(STORES)}", objects, around
        STORES[self.url] = self

    def create(self, path, data):
        def effect():
            if self._objects.setdefault(path, data) is not data:
                raise FileExistsError(path)

        self._around(effect)

    def read(self, path):
        if (data := self._around(lambda: self._objects.get(path))) is None:
            raise FileNotFoundError(path)
        return data

    confirm = read

    def list(self, directory):
        return self._around(lambda: sorted(path for path in self._objects if path.startswith(f"{directory}/")))

    def delete(self, *paths):
        for path in paths:
            self._around(lambda path=path: self._objects.pop(path, None))

    def export(self, file, path):
        if not self._around(lambda: path in self._objects):
            self._around(lambda: self._objects.update({path: file.path.encode()}))
            return 1
        return 0


class Place:
    """A URL, and a clock. A file is named by one letter, which is also its contents."""

    def __init__(self, *earlier):
        self.objects, self.time_us = {}, 1_000_000
        for letters in earlier:
            self.back_up(letters)

    def copy(self):
        other = Place()
        other.objects, other.time_us = dict(self.objects), self.time_us
        return other

    def now_us(self):
        return self.time_us

    def store(self, around=lambda effect: effect()):
        return BackupStore(Caller(self.objects, around), self)

    def back_up(self, letters, around=lambda effect: effect(), **request):
        self.time_us += 1
        store, table = Caller(self.objects, around), pb.Table(name=SNAPSHOT, created_us=self.time_us)
        tablet = pb.Tablet(checkpoint=pb.Checkpoint(tables=[pb.StoredFile(path=each, size=1) for each in letters]))
        catalog = SimpleNamespace(table=lambda _: table, tablets_of=lambda _: [tablet])

        async def on_files(task, files, url):
            return pb.MaintainResponse(copied_files=sum(store.export(*each) for each in files))

        metadata = SimpleNamespace(catalog=catalog, root=SimpleNamespace(cluster="cluster"))
        master = backups.Backups(metadata, SimpleNamespace(on_files=on_files), None, self)
        return asyncio.run(master.export(SNAPSHOT, pb.BackupRequest(url=store.url, **request)))

    def prune(self, keep, around):
        self.store(around).prune(self.store().infos()[0], keep)

    def letters_of(self, record):
        """With ? for a file that it lacks."""
        return "".join(self.objects.get(path, b"?").decode() for path in files_in(record))

    def backups(self):
        return [self.letters_of(entry.record) for entry in self.store().entries() if not entry.info.problem][::-1]

    def files(self):
        return "".join(sorted(data.decode() for path, data in self.objects.items() if path.startswith("files/")))


class Fault:
    """Call number `at` fails, before or after it takes effect. If the process has died, so do all later ones."""

    def __init__(self, at, takes_effect, dies):
        self._calls, self._at, self._takes_effect, self._dies = itertools.count(), at, takes_effect, dies
        self.struck = False

    def __call__(self, effect):
        if next(self._calls) == self._at:
            self.struck = True
            if self._takes_effect:
                effect()
        elif not (self.struck and self._dies):
            return effect()
        raise OSError("the store is out of reach")


class Paused:
    """Work that makes `calls` store calls, and the rest once it is told to finish."""

    def __init__(self, pool, calls, work):
        self._left, self._stopped, self._resumed = calls, threading.Event(), threading.Event()
        self._future = pool.submit(work, self._around)
        self._future.add_done_callback(lambda _: self._stopped.set())
        assert self._stopped.wait(60)
        self.was_paused = self._left < 0

    def _around(self, effect):
        self._left -= 1
        if self._left == -1:
            self._stopped.set()
            assert self._resumed.wait(60)
        return effect()

    def finish(self):
        self._resumed.set()
        return self._future.result()


def interleavings(start, first, second, second_ends_first):
    """Run `first` for any number of calls, then `second` for any number, then each to its end."""
    with ThreadPoolExecutor(2) as pool:
        for calls in itertools.count():
            for other_calls in itertools.count():
                place = start.copy()
                one = Paused(pool, calls, lambda around, place=place: first(place, around))
                other = Paused(pool, other_calls, lambda around, place=place: second(place, around))
                order = (other, one) if second_ends_first else (one, other)
                results = {each: each.finish() for each in order}
                yield place, results[one], results[other]
                if not other.was_paused:
                    break
            if not one.was_paused:
                return


@pytest.mark.parametrize("takes_effect", [False, True])
@pytest.mark.parametrize("dies", [False, True])
def test_a_fault_at_any_store_call_harms_no_backup_and_a_later_prune_collects_the_rest(takes_effect, dies):
    start, outcomes = Place("ab", "bc", "cd"), set()
    for at in itertools.count():
        place, fault = start.copy(), Fault(at, takes_effect, dies)
        try:
            place.back_up("de", fault, keep=2)
        except (FailedPrecondition, OSError):
            assert fault.struck
        else:
            assert place.backups() == ["cd", "de"]
        outcomes.add(" ".join(place.backups()))
        # The first of these names files that the stopped prune may have doomed.
        place.back_up("abf", keep=1)
        assert place.backups() == ["abf"]
        place.time_us += NOTICE_US + 1
        assert place.back_up("abf", keep=1).copied_files == 0
        assert (place.backups(), place.files(), len(place.objects)) == (["abf"], "abf", 4)
        if not fault.struck:
            break
    assert outcomes == {"ab bc cd", "ab bc cd de", "bc cd de", "cd de"}


def pruning(place, around):
    place.prune(1, around)


@pytest.mark.parametrize("backup_ends_first", [False, True])
def test_a_backup_beside_a_prune_lacks_no_file(backup_ends_first):
    def backing_up(place, around):
        return place.back_up("ax", around).copied_files

    copied = set()
    for place, _, count in interleavings(Place("a", "b"), pruning, backing_up, backup_ends_first):
        assert place.backups()[-1] == "ax" and "?" not in "".join(place.backups())
        copied.add(count)
    assert copied == {1, 2}, "some relied on the old backup's file, and some stored it again"


def test_a_restore_beside_a_prune_gets_all_its_files_or_does_not_begin():
    start = Place("ab", "c")
    oldest_us = start.store().infos()[-1].made_us

    def holding(place, around):
        try:
            return place.store(around).hold(oldest_us)[0]
        except NotFound:
            return None

    found = set()
    for place, record, _ in interleavings(start, holding, pruning, second_ends_first=False):
        found.add(record and place.letters_of(record))
    assert found == {"ab", None}


def test_two_backups_that_prune_each_get_a_record_and_the_later_one_stays():
    start = Place("a")
    with ThreadPoolExecutor(1) as pool:
        for calls in itertools.count():
            place = start.copy()
            earlier = Paused(pool, calls, lambda around, place=place: place.back_up("ab", around, keep=1))
            place.back_up("c", keep=1)
            earlier.finish()
            assert place.backups() in (["c"], ["c", "ab"])
            if not earlier.was_paused:
                break


def test_a_store_that_takes_no_writes_can_be_restored_from(monkeypatch):
    place = Place("ab")

    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Caller, "create", refuse)
    record, claim = place.store().hold(None)
    assert (place.letters_of(record), claim) == ("ab", None)


def test_a_claim_that_cannot_be_read_stops_files_being_deleted():
    place = Place("a")
    place.objects[claim := place.store().claim([])] = b"rubbish"
    with pytest.raises(Damaged, match=f"the backup was made.*{claim}"):
        place.back_up("b", keep=1)
    assert place.files() == "ab"


def test_a_backup_that_outlasts_its_claim_is_not_published():
    place = Place("a")

    def slowly(effect):
        place.time_us += NOTICE_US // 4
        return effect()

    with pytest.raises(FailedPrecondition, match="has expired"):
        place.back_up("ab", slowly)
    assert place.backups() == ["a"]


def test_a_resent_backup_does_not_push_out_another():
    place = Place("a")
    for _ in range(2):
        place.back_up("b", keep=2, request_id=b"once")
    assert place.backups() == ["a", "b"]


def infos(*times):
    """Given in the order in which they finished. None is a damaged one."""
    return [
        pb.BackupInfo(path=str(number), made_us=time, problem="" if time else f"{number} is damaged")
        for number, time in enumerate(times)
    ][::-1]


@pytest.mark.parametrize(
    ("times", "at", "expected"),
    [
        ((10, 20), 19, "0"),
        ((10, 20), 20, "1"),
        ((20, 10), None, "1"),
        ((20, 10), 25, "0"),
        ((10, None, 30), 10, "0"),
        ((10, None, 30), None, "2"),
        ((10, 20, None), 15, "0"),
    ],
)
def test_which_backup_is_restored(times, at, expected):
    assert backup_to_restore(infos(*times), at, "url").path == expected


@pytest.mark.parametrize(("times", "at"), [((10, None), None), ((10, None, 30), 29), ((None, 30), 29), ((None,), None)])
def test_a_damaged_record_that_may_be_the_one_meant_is_not_passed_over(times, at):
    with pytest.raises(Damaged, match="is damaged"):
        backup_to_restore(infos(*times), at, "url")


def test_a_clock_that_went_back_never_prunes_the_new_backup():
    found = infos(1, 50, 60, 5)
    assert surplus_backups(found, found[0], 1) == ["0"]
