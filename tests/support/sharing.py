"""Makes sure that a worker process gets some of the tasks, however slowly it starts."""

import os
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Shared:
    """The task after the first waits, in the process that made it, until a worker has begun one."""

    task: object
    number: int
    mark: Path
    home: int

    def __call__(self):
        if os.getpid() != self.home:
            self.mark.with_suffix(".new").write_text(str(os.getpid()))
            self.mark.with_suffix(".new").replace(self.mark)
        give_up = time.monotonic() + 120
        while self.number == 1 and not self.mark.exists():
            assert time.monotonic() < give_up, "no worker came"
            time.sleep(0.01)
        return self.task()


def shared(tasks, mark):
    return [Shared(task, number, mark, os.getpid()) for number, task in enumerate(tasks)]


def die_away_from(home):
    return "at home" if os.getpid() == home else os._exit(1)


def interrupt():
    raise KeyboardInterrupt
