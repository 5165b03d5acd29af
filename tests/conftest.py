import os
import sys

import pytest

# Toy models gain nothing from threads, and spinning threads slow parallel tests tenfold.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def seeded():
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)
