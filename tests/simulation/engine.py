"""The real LevelDB, with its background thread kept out of the schedule."""

import errno
import time
from types import SimpleNamespace

from tabletdb.storage.leveldb.working_copy import LevelDBError, plyvel
from tests.simulation.loop import current_process

# At this many files LevelDB compacts unasked. No simulated tablet is large enough for its other reasons.
_LEVEL_0_TRIGGER = 4


class _SettledDB:
    """No call returns while a compaction is due or under way."""

    def __init__(self, *arguments, **options):
        if current_process().machine.disk_faults:
            raise OSError(errno.EIO, "the local disk has failed")
        self._db = plyvel.DB(*arguments, **options)
        current_process().at_exit.append(self._db.close)
        self._settle()

    def __getattr__(self, name):
        return getattr(self._db, name)

    def compact_range(self, *, start, stop):
        # The flush comes first and alone, or a compaction that it makes due would race the one asked for.
        for span in dict.fromkeys([(b"", b""), (start, stop)]):
            self._db.compact_range(start=span[0], stop=span[1])
            self._settle()

    def _settle(self):
        while int(self._db.get_property(b"leveldb.num-files-at-level0")) >= _LEVEL_0_TRIGGER:
            try:
                self._db.write_batch().write()
            except LevelDBError:
                return
            time.sleep(0.0002)


settled_plyvel = SimpleNamespace(DB=_SettledDB, repair_db=plyvel.repair_db)
