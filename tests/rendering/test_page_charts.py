"""What the charts draw, measured in Chromium."""

from itertools import combinations

import pytest
from axe_playwright_python.sync_playwright import Axe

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


def with_examples(kind, *sides, label=None):
    run = reports.regression_run()
    examples = [
        s.Example(batch=0, index=at, total=6, wrong=2, reference=reference, candidate=candidate, label=label)
        for at, (reference, candidate) in enumerate(sides)
    ]
    (output,) = run.current.outputs
    output = output.replace(sums=output.sums.replace(answers=s.AnswerSums(kind=kind, examples=examples)))
    return reports.regression(runs=[run.replace(current=run.current.replace(outputs=[output]))])


def said(*runs):
    """Shared and own words take turns."""
    return [s.Answer(text=text, is_shared=at % 2 == 0) for at, text in enumerate(runs)]


def transcripts():
    first = (
        said("The train leaves at", " nine", " from", " <b>Leeds</b>"),
        said("The train leaves at", " night", " from"),
    )
    return with_examples("text", first, (said("", "Good morning"), []), label="THE TRAIN LEAVES AT NINE")


def detections(unit=1):
    def found(text, is_shared, *box):
        return s.Answer(text=text, is_shared=is_shared, score=0.9, box=tuple(unit * x for x in box))

    sofa = found("sofa", True, 0, 0.4, 1, 1)
    first = (
        [found("cat", False, 0.25, 0.1, 0.75, 0.5), sofa],
        [found("<i>dog", False, 0.3, 0.1, 0.75, 0.5), sofa],
    )
    return with_examples("detections", first, ([found("remote control", False, 0.95, -0.1, 1, 0.1)], []))


def test_the_words_that_differ_are_marked(visit):
    example = visit(transcripts()).locator(".example").first
    assert example.locator("del").all_text_contents() == ["nine", "<b>Leeds</b>"]
    assert example.locator("ins").all_text_contents() == ["night"]
    assert example.locator("dd").all_inner_texts()[1:] == [
        "The train leaves at night from",
        "THE TRAIN LEAVES AT NINE",
    ]


@pytest.mark.parametrize("unit", [1, 640])
def test_a_lost_box_is_drawn_where_it_lay(visit, unit):
    page = visit(detections(unit))
    frame = page.locator(".frame").first
    assert [frame.locator(kind).all_text_contents() for kind in (".lost", ".new", ".kept")] == [
        ["cat 90%"],
        ["<i>dog 90%"],
        [""],
    ]
    place = frame.locator(".lost").evaluate(
        "(b) => [b.offsetLeft, b.offsetWidth].map(x => x / b.parentNode.clientWidth)"
        ".concat([b.offsetTop, b.offsetHeight].map(y => y / b.parentNode.clientHeight))"
    )
    assert place == pytest.approx([0.25, 0.5, 0.1, 0.4], abs=0.01)
    assert not overlap(*boxes(page, ".frame b")[:2])


def test_changed_neighbours_are_listed(visit):
    lost, new = ([s.Answer(sample=key, is_shared=False)] for key in ("0:4", "1:2"))
    row = visit(with_examples("neighbours", (lost, new))).locator("#examples td").all_inner_texts()
    assert row[2:] == ["batch 0, sample 4", "batch 1, sample 2"]


@pytest.mark.parametrize("make", [transcripts, detections, lambda: with_recipes(5, min_sqnr=19.0)])
def test_axe_finds_nothing_serious_in_a_drawing_and_it_fits_a_phone(visit, make):
    page = visit(make(), viewport={"width": 320, "height": 700})
    violations = Axe().run(page, context="#examples, #tradeoffs").response["violations"]
    assert [v["id"] for v in violations if v["impact"] in ("serious", "critical")] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("where", ["#what-to-do", "tr:target"])
def test_one_bar_splits_a_layers_error_among_its_operands(visit, where):
    bar = visit(reports.regression(), "#layer-body.0.conv").locator(f"{where} .meter", has_text="weights")
    assert bar.inner_text() == "weights 70%, output 30%"
    assert "70%" in bar.locator("i").evaluate("bar => getComputedStyle(bar).backgroundImage")
