"""A small ext4 file system in memory, which can be filled, or stopped without writing out its cache."""

import fcntl
import os
import shutil
import struct
import subprocess
from contextlib import ExitStack, contextmanager, suppress

from tests.support.commands import wait_for

_EXT4_IOC_SHUTDOWN = 0x8004587D
_WITHOUT_FLUSHING_THE_JOURNAL = struct.pack("I", 2)


def _succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


class Disk:
    """Mounting takes root on Linux. Where it fails, `path` is an ordinary folder."""

    def __init__(self, folder, megabytes):
        self.path, self._image, self._megabytes = folder / "disk", folder / "memory" / "image", megabytes
        self.is_mounted = False

    def __enter__(self):
        self.path.mkdir()
        self._image.parent.mkdir()
        size = f"{self._megabytes}m"
        with ExitStack() as stack:
            if _succeeds("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", self._image.parent):
                stack.callback(_succeeds, "umount", "--lazy", self._image.parent)
                if _succeeds("mkfs.ext4", "-m", "0", "-i", "8192", self._image, size) and self._mount():
                    stack.callback(_succeeds, "umount", "--lazy", self.path)
                    self.is_mounted = True
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def lose_power(self):
        """Every file on it must be closed, or be about to be."""
        descriptor = self._open()
        try:
            fcntl.ioctl(descriptor, _EXT4_IOC_SHUTDOWN, _WITHOUT_FLUSHING_THE_JOURNAL)
        finally:
            os.close(descriptor)
        wait_for(lambda: _succeeds("umount", self.path))
        assert self._mount()

    @contextmanager
    def filled(self):
        assert os.path.ismount(self.path)
        with (self.path / "ballast").open("wb", buffering=0) as ballast:
            try:
                with suppress(OSError):
                    os.posix_fallocate(ballast.fileno(), 0, max(1, shutil.disk_usage(self.path).free - 2**22))
                    ballast.seek(0, os.SEEK_END)
                    while ballast.write(bytes(2**16)):
                        pass
                yield
            finally:
                (self.path / "ballast").unlink()

    def _open(self):
        """Never another file system, which the shutdown would stop just as well."""
        descriptor = os.open(self.path, os.O_RDONLY)
        assert self.is_mounted and os.fstat(descriptor).st_dev != self.path.parent.stat().st_dev
        return descriptor

    def _mount(self):
        return _succeeds("mount", "-o", "loop", self._image, self.path)
