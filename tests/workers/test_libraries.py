import pytest

from nsreport.workers.job import Place
from nsreport.workers.spares.libraries import leading_libraries
from tests.projects import Project

TORCH, NUMPY = ("torch", ()), ("numpy", ("array",))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"m.py": "import os, torch\nfrom numpy import array\nimport torch"}, [TORCH, NUMPY]),
        ({"m.py": "import own\nimport torch", "own.py": "import m\nfrom numpy import array"}, [NUMPY, TORCH]),
        ({"m.py": "from p import a", "p/a.py": "from .b import x", "p/b.py": "import torch"}, [TORCH]),
        ({"m.py": "HERE = Path(__file__).resolve()\ndef f():\n import numpy\nimport torch"}, [TORCH]),
        ({"m.py": "if __name__ == '__main__':\n main()\nimport torch"}, [TORCH]),
        ({"m.py": "import torch\nload_dotenv()\nimport numpy"}, [TORCH]),
        ({"m.py": "import own, torch", "own.py": "sys.path[:] = ['vendored']"}, []),
        ({"m.py": "try:\n import numpy\nexcept ImportError:\n pass\nimport torch"}, []),
        ({"m.py": "import not_there, torch"}, []),
        ({"m.py": "import torch\n("}, []),
        ({}, []),
    ],
)
@pytest.mark.parametrize("spec", ["m.py:model", "m:model"])
def test_only_the_libraries_before_the_first_code_that_runs_are_named(tmp_path, files, spec, expected):
    project = Project.create(tmp_path, files)
    assert list(leading_libraries(spec, Place(working_folder=project.root)).imports) == expected
