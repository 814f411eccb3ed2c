"""What handlers did, in a file that any process appends to, and gates that hold them until a test says."""

import json
import os
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from tests.waiting import wait_until


class Journal:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.path = self.folder / "journal"
        self.path.touch()
        self._entries, self._read, self._reading = [], 0, threading.Lock()

    def note(self, event, **fields):
        with self.path.open("ab", buffering=0) as file:
            entry = {
                "event": event,
                "pid": os.getpid(),
                # Not the process group: an isolated process has one of its own.
                "group": os.getsid(0),
                "at": time.monotonic(),
                **fields,
            }
            file.write(json.dumps(entry).encode() + b"\n")

    def entries(self):
        """Every entry so far, in the order of writing."""
        with self._reading, self.path.open("rb") as file:
            file.seek(self._read)
            whole = file.read().rpartition(b"\n")
            self._read += len(whole[0]) + len(whole[1])
            self._entries += [SimpleNamespace(**json.loads(line)) for line in whole[0].splitlines()]
        return self._entries

    def find(self, event, **fields):
        wanted = {"event": event, **fields}.items()
        return [entry for entry in self.entries() if wanted <= vars(entry).items()]

    def wait_for(self, event, count=1, **fields):
        """Wait until there are `count` such entries, and return the last of those."""
        return wait_until(lambda: self.find(event, **fields)[count - 1 :])[0]

    def open(self, gate="gate"):
        (self.folder / gate).touch()

    def is_open(self, gate="gate"):
        return (self.folder / gate).exists()

    def wait_at(self, gate="gate"):
        wait_until(lambda: self.is_open(gate), 120)
