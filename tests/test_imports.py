import ast
import graphlib
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import nsreport
from nsreport.report.schema import Report, Run

PACKAGE = Path(nsreport.__file__).parent
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None\n"


def modules_under(folder):
    return {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in folder.rglob("*.py")
        if "templates" not in path.parts
    }


def python(code, *words, cwd=None):
    return subprocess.run([sys.executable, "-c", code, *words], cwd=cwd, capture_output=True, text=True)


def test_the_imports_that_import_linter_leaves_to_workers_stay_out_of_the_parent_process():
    done = python(WITHOUT_TORCH + "import nsreport.pipeline")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("words", [["--help"], ["build", "--help"], ["merge", "--help"]])
def test_help_imports_no_heavy_library(words):
    # The flags of `build` come from the table of options, which is a pydantic model.
    heavy = ["torch", "numpy", "rich", "jinja2", "httpx", "markdown", *["pydantic"] * ("build" not in words)]
    done = python(
        f"import sys; sys.modules.update(dict.fromkeys({heavy})); import nsreport.cli as c; c.main()", *words
    )
    assert (done.returncode, done.stdout[:6]) == (0, "Usage:"), done.stderr


def test_render_merge_and_comment_run_without_torch(tmp_path, monkeypatch, request):
    report = Report(verdict="error", runs=[Run(backend="x86", current=None, error="It broke.")])
    (tmp_path / "report.json").write_text(report.model_dump_json())
    for name in ("GITHUB_TOKEN", "GITHUB_EVENT_PATH", "GITHUB_REPOSITORY", "GITHUB_EVENT_NAME"):
        monkeypatch.delenv(name, raising=False)
    listener = socket.create_server(("127.0.0.1", 0))
    request.addfinalizer(listener.close)
    monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
    main = WITHOUT_TORCH + "from nsreport.cli import main; main()"

    for command in ("render", "merge"):
        python(main, command, "report.json", "--out", command, cwd=tmp_path)
        assert "It broke." in (tmp_path / command / "report.md").read_text()
    assert "GITHUB_" in python(main, "comment", "report.json", cwd=tmp_path).stderr


def test_imports_do_not_loop():
    modules = modules_under(PACKAGE)
    graph = {name: set(imported(path, modules)) - {name} for name, path in modules.items()}
    assert "nsreport.workers.processes" in graph["nsreport.pipeline"]
    graphlib.TopologicalSorter(graph).prepare()


def imported(path, modules):
    """Also inside functions, which is where a loop would hide."""
    nodes = [ast.parse(path.read_text())]
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom) and node.module in modules:
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in modules else node.module
        elif isinstance(node, ast.ClassDef) and node.name == "Report":
            continue  # The one exception: a report saves and displays itself, importing late.
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes += ast.iter_child_nodes(node)
