import pytest

from scripts.readme_assets import END, START, with_sample


def test_only_the_sample_between_the_markers_is_rewritten():
    readme = with_sample(f"top\n{START}\nold\n{END}\nend\n", "### New\n\ntext\n")
    assert readme == f"top\n{START}\n\n> ### New\n>\n> text\n\n{END}\nend\n"


def test_a_readme_without_the_markers_is_refused():
    with pytest.raises(SystemExit, match="needs the lines"):
        with_sample(f"top\n{START}\nend\n", "text")
