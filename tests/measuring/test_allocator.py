import platform
import subprocess
import sys

import pytest

# A process of its own, since the allocator's settings and its heap belong to the whole process.
FREES_EVERY_SECOND_BLOCK = """
import os
from nsreport.measuring.layers.allocator import returning_freed_memory

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

bytearray(24 * 2**20)  # Once it has freed a large block, glibc serves smaller ones from its heap.
with returning_freed_memory():
    blocks = [b"1" * (4 * 2**20 + n) for n in range(40)]
    before = resident()
    del blocks[::2]
    print((before - resident()) / 2**20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps such holes")
def test_blocks_freed_between_live_ones_go_back_to_the_system():
    freed_mib = float(subprocess.check_output([sys.executable, "-c", FREES_EVERY_SECOND_BLOCK]))
    assert freed_mib == pytest.approx(20 * 4, abs=4)
