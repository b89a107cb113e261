"""Noticing that a file which will be read again is no longer the one that was meant."""

import os

from .errors import FileError


class Stamp:
    def __init__(self, path: str) -> None:
        self._path = path
        self._first = self._read()

    def is_current(self) -> bool:
        return self._read() == self._first

    def check_model(self) -> None:
        if not self.is_current():
            raise FileError(f"{self._path} must be compiled again, but has changed or gone since it was opened")

    def _read(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns
