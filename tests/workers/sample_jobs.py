"""Jobs that a worker can import by this module's name."""

import os
import sys
import tempfile
import threading
import time
import warnings
from dataclasses import dataclass

from nsreport.workers.job import Job


@dataclass
class Describe(Job[dict]):
    variables: list[str]

    def load(self):
        self.torch_came_first = "torch" in sys.modules
        return self.describe

    def describe(self, bench):
        import torch

        print('{"result": "printed"}')
        os.write(1, b'nsreport-message {"result": "written"}\n')
        warnings.warn("this API is deprecated", stacklevel=1)
        warnings.warn("the user's own warning", stacklevel=1)
        threading.Thread(target=time.sleep, args=(600,)).start()
        bench.progress("Counting", 1, 2)
        return {
            "torch came first": self.torch_came_first,
            "stdin": sys.stdin.read(),
            "engine": torch.backends.quantized.engine,
            "threads": torch.get_num_threads(),
            "variables": [os.environ.get(name) for name in self.variables],
            "spill": tempfile.mkstemp()[1],
            "object": repr(object()),
        }


@dataclass
class Die(Job[None]):
    signal: int

    def load(self):
        return self.die

    def die(self, bench):
        bench.progress("Dying", 0, 0)
        os.kill(os.getpid(), self.signal)
