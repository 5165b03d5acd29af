import pytest

from nsreport.rendering.html.depth_chart import depth_chart
from nsreport.rendering.html.layer_rows import anchors_of, previous_layers
from nsreport.rendering.html.plots import value_plot
from nsreport.report import notation
from nsreport.report.schema import Change, Histogram, LayerChange, Run
from tests.rendering import reports


@pytest.mark.parametrize(
    ("fraction", "text"),
    [(0, "0%"), (0.001, "<1%"), (0.9999, ">99%"), (1, "100%"), (-0.0001, "0%"), (-0.2, "−20%"), (None, "–")],
)
def test_a_part_is_never_rounded_to_all_or_nothing(fraction, text):
    assert notation.percent(fraction) == text


def test_a_drop_is_a_negative_change_and_zero_has_no_sign():
    assert [notation.gain(drop) for drop in (2, -2, 0.01)] == ["−2.0 dB", "+2.0 dB", "0.0 dB"]


def test_the_range_is_drawn_on_the_histograms_axis():
    # Bins of 0.5 from -1 to 3, of which the range 0 to 2 covers the third to the sixth.
    plot = value_plot(Histogram(exponent=-1, first=-3, counts=[0, *[5] * 8, 0]), reports.grid(2))
    assert (plot.low, plot.high, plot.view_left, plot.view_width) == ("−1", "3", 0, 8)
    assert (plot.range_left, plot.range_width) == (2, 4)


def test_a_range_wider_than_the_values_widens_the_axis():
    plot = value_plot(Histogram(exponent=0, first=2, counts=[1, 1]), reports.grid(100))
    assert (plot.low, plot.high, plot.view_left, plot.view_width) == ("0", "100", -2, 100)


def test_a_lone_outlier_stays_visible():
    plot = value_plot(Histogram(exponent=0, first=0, counts=[10**9, 0, 0, 1]), None)
    assert plot.path == "M0 40H0V0H1V40H3V38H4V40"


def test_the_overlay_follows_renames_and_skips_added_layers():
    previous = reports.measurement(24, [reports.layer("0", 40, 40, None), reports.layer("1", 20, 20, None)])
    current = reports.measurement(24, [reports.layer(name, 30, 30, None) for name in "012"])
    changes = [
        LayerChange(name="1", status="added"),
        LayerChange(name="2", status="renamed", previous_name="1"),
    ]
    run = Run(backend="x86", current=current, previous=previous, change=Change(drop_db=0, layers=changes))
    chart = depth_chart(run, previous_layers(run), anchors_of(current.layers, ""))
    assert chart.ticks == [(100, "20 dB"), (50, "30 dB"), (0, "40 dB")]
    assert chart.previous_local == "M2.0 0.0h.001M98.0 100.0h.001"
    assert [mark.y for mark in chart.marks] == [50, 50, 50]


def test_names_that_look_alike_get_different_anchors():
    layers = [reports.layer(name, 1, 1, None) for name in ("a#2", "a-2", "a 2", "é", "è")]
    assert len(set(anchors_of(layers, "layer-").values())) == 5
