import os
import sys

import pytest

# Toy models gain nothing from threads, and spinning threads slow parallel tests tenfold.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Or transformers may fetch kernels from the Hub when it loads a model.
os.environ.setdefault("USE_HUB_KERNELS", "NO")
# Or OpenVINO and NNCF send telemetry, where a test imports them before nsreport.
sys.modules.setdefault("openvino_telemetry", None)


@pytest.fixture(autouse=True)
def seeded():
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no core idles at the end."""
    longest = ("test_under_act.py", "test_packaging.py", "test_examples.py", "test_feature_pairs.py")
    items.sort(key=lambda item: item.path.name not in longest)
