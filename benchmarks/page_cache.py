"""Take a server's own files out of the kernel's page cache, and leave everything else there."""

import ctypes
import errno
import os
from contextlib import suppress
from pathlib import Path

# The same on x86-64 and Arm.
_SYS_PROCESS_MADVISE = 440
_MADV_PAGEOUT = 21

_libc = ctypes.CDLL(None, use_errno=True)


def evict(directory, pids):
    # posix_fadvise skips pages that are mapped, as LevelDB's table files are, and those not yet written.
    for pid in pids:
        _page_out(pid, directory.resolve())
    for parent, _, names in os.walk(directory):
        for path in filter(Path.is_file, (Path(parent, name) for name in names)):
            with suppress(FileNotFoundError), path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _page_out(pid, directory):
    process = os.pidfd_open(pid)
    try:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if f" {directory}/" not in line:
                continue
            start, stop = (int(address, 16) for address in line.split()[0].split("-"))
            span = (ctypes.c_size_t * 2)(start, stop - start)
            result = _libc.syscall(_SYS_PROCESS_MADVISE, process, span, ctypes.c_size_t(1), _MADV_PAGEOUT, 0)
            # ENOMEM: the file has been unmapped meanwhile.
            if result < 0 and (code := ctypes.get_errno()) != errno.ENOMEM:
                raise OSError(code, f"{os.strerror(code)}: process_madvise needs Linux 5.10 and CAP_SYS_NICE")
    finally:
        os.close(process)
