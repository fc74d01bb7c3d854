"""Makes the kernel refuse system calls, as some mounts do. It lasts until the process ends."""

import ctypes
import errno
import os
import struct

NUMBERS = dict(
    close=3, pwrite=18, fdatasync=75, ftruncate=77, rename=82, unlink=87, chmod=90, chown=92,
    openat=257, unlinkat=263, renameat=264, renameat2=316,
)  # fmt: skip
LOAD, AND, IF_EQUAL, RETURN = 0x20, 0x54, 0x15, 0x06
KILL, FAIL, ALLOW = 0x80000000, 0x50000, 0x7FFF0000
SET_SECCOMP, FILTER, NO_NEW_PRIVILEGES = 22, 2, 38


def refuse(call, code, argument=0, mask=0, value=0):
    """The call fails with the error `code` if its `argument & mask == value`."""
    _add_filter(call, FAIL | code, argument, mask, value)


def kill_at(call):
    _add_filter(call, KILL, 0, 0, 0)


def _add_filter(call, action, argument, mask, value):
    steps = [
        (LOAD, 0, 0, 0),
        (IF_EQUAL, 0, 4, NUMBERS[call]),
        (LOAD, 0, 0, 16 + 8 * argument),
        (AND, 0, 0, mask),
        (IF_EQUAL, 0, 1, value),
        (RETURN, 0, 0, action),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program, prctl = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None).prctl
    assert prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(SET_SECCOMP, ctypes.c_ulong(FILTER), program) == 0


def no_swap():
    refuse("renameat2", errno.EINVAL)


def no_rename():
    for call in "rename", "renameat", "renameat2":
        refuse(call, errno.ENOSYS)


def no_new_files():
    refuse("openat", errno.EACCES, 2, os.O_EXCL, os.O_EXCL)


def no_writes_in_the_middle():
    no_rename()
    for call in "pwrite", "ftruncate":
        refuse(call, errno.EOPNOTSUPP)


def object_store():
    """A file is written once, from its start."""
    no_writes_in_the_middle()
    refuse("openat", errno.EPERM, 2, os.O_WRONLY | os.O_TRUNC | os.O_EXCL, os.O_WRONLY)
    for call in "chmod", "chown":
        refuse(call, errno.EPERM)


def no_deletion():
    object_store()
    for call in "unlink", "unlinkat":
        refuse(call, errno.EPERM)
