"""What the charts draw, measured in Chromium."""

from itertools import combinations

import pytest

from nsreport.report import schema as s
from tests.rendering import reports

# Each recipe's bytes and SQNR. Several nearly coincide with each other, or with the candidate's 1.3 MB and 18
# dB.
RECIPES = {
    "int8 per-channel with a smoothed input and a long name": (1_310_000, 18.2),
    "int4": (700_000, 9.0),
    "int8 groups": (1_320_000, 22.0),
    "half": (2_000_000, 200.0),
    "int8 symmetric": (1_305_000, 19.9),
}


def with_recipes(count, **options):
    run = reports.regression_run()
    recipes = [
        s.Recipe(name=name, weight_bytes=size, outputs=reports.measurement(sqnr_db, []).outputs)
        for name, (size, sqnr_db) in list(RECIPES.items())[:count]
    ]
    return reports.regression(
        runs=[run.replace(current=run.current.replace(recipes=recipes))], options=options
    )


def boxes(page, selector):
    return page.locator(selector).evaluate_all(
        "all => all.map(each => each.getBoundingClientRect().toJSON())"
    )


def overlap(a, b):
    return all(
        min(a[end], b[end]) - max(a[start], b[start]) > 0.5
        for start, end in [("left", "right"), ("top", "bottom")]
    )


@pytest.mark.parametrize(("width", "others"), [(390, 2), (320, 5), (1280, 5)])
def test_each_recipes_label_is_by_its_dot_and_on_nothing_else(visit, width, others):
    page = visit(with_recipes(others, min_sqnr=18.1), viewport={"width": width, "height": 700})
    labels, dots, lines = (boxes(page, f".recipes {part}") for part in (".name", ".dot", ".limit"))
    assert len(labels) == len(dots) == others + 1
    for label, dot in zip(labels, dots, strict=True):
        assert label["left"] <= dot["x"] + dot["width"] / 2 <= label["right"] <= width
        assert 0 <= dot["top"] - label["bottom"] < 8
        assert not any(overlap(label, other) for other in dots + lines)
    assert not any(overlap(*pair) for pair in combinations(labels, 2))


@pytest.mark.parametrize(
    ("options", "limit", "meeting"),
    [
        ({"min_sqnr": 19.0}, "at least 19.0 dB", ["int8 symmetric", "int8 groups", "half"]),
        (
            {"min_sqnr": 19.0, "max_drop": 2.0},
            "at least 22.0 dB",
            ["int8 groups", "half"],
        ),  # The base has 24 dB.
        ({"min_sqnr": 5.0}, "at least 5.0 dB", ["candidate", *RECIPES]),
    ],
)
def test_the_recipes_that_meet_the_limit_are_marked_and_right_of_its_line(visit, options, limit, meeting):
    page = visit(with_recipes(5, **options))
    assert limit in page.locator(".recipes").inner_text()
    rows = page.locator(".recipes .name").all_text_contents()
    line = boxes(page, ".recipes .limit")[0]["left"]
    for row, dot in zip(rows, boxes(page, ".recipes .dot"), strict=True):
        assert ("✓" in row) == row.startswith(tuple(meeting)) == (dot["x"] + dot["width"] / 2 >= line)


def test_without_a_limit_no_recipe_is_marked(visit):
    page = visit(with_recipes(2))
    assert page.locator(".recipes .limit").count() == 0 and "✓" not in page.locator(".recipes").inner_text()


def test_the_line_passes_by_masks_and_norms_and_shows_a_fall_in_a_float_layer(visit):
    layers = []
    for block in range(4):
        layers += [
            reports.layer(f"{block}.norm:mean", 200.0, 50.0 if block else 200.0, 0.0),
            reports.layer(f"{block}.query", 35.0, 35.0 - 3 * block, 0.2),
            reports.layer(f"{block}:where", 200.0, 200.0, 0.0),
        ]
    layers.append(reports.layer("softmax", 200.0, 12.0, 0.0))
    run = s.Run(backend="x86", verdict="pass", current=reports.measurement(12.0, layers))
    page = visit(reports.regression(runs=[run]))
    (line,) = boxes(page, ".depth .cumulative")
    grid = dict(zip(page.locator(".tick").all_text_contents(), boxes(page, ".grid"), strict=True))
    px_per_db = (grid["20 dB"]["top"] - grid["30 dB"]["top"]) / 10
    ends_db = [30 + (grid["30 dB"]["top"] - line[end]) / px_per_db for end in ("top", "bottom")]
    assert ends_db == pytest.approx([35, 12], abs=0.3)
