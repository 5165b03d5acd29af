import pytest

from nsreport.config.options import Options
from nsreport.report.provenance import blank_report
from tests.projects import Project


@pytest.mark.parametrize(
    ("name", "dirty"),
    [
        ("models.py", True),
        ("new_helper.py", True),
        ("batches.pt", True),
        ("out/report.json", False),
        ("committed/report.md", False),
        ("download.bin", False),
    ],
)
def test_dirty_counts_changed_sources_and_not_what_a_run_leaves(tmp_path, monkeypatch, name, dirty):
    project = Project.create(tmp_path)
    commit = project.commit({"committed/report.md": "an earlier report"})
    project.write({name: "changed"})
    monkeypatch.chdir(project.root)
    report = blank_report(Options(inputs="batches.pt"), None)
    assert (report.commit, report.dirty) == (commit, dirty)
