"""A recipe for each layer, against trying every mix."""

import itertools
import json
import random

import pytest
from pytest import approx

from nsreport.config.options import Options
from nsreport.errors import ConfigError, SpecError
from nsreport.inputs.batch import Batch
from nsreport.measuring.loop import Loop
from nsreport.rendering.terminal.tuning import describe_tuning
from nsreport.repairing.knapsack import Frontier
from nsreport.repairing.layer_groups import find_groups
from nsreport.repairing.mixing import Mixer
from nsreport.repairing.result import Goal, Trial, Tuning
from nsreport.repairing.trials import Trials
from tests import flows
from tests.oracle import measured, outputs, sqnr
from tests.projects import Project

MODELS = """
import torch
from torch import nn
from torch.ao import quantization as tq

QCONFIGS = {"int8": tq.default_dynamic_qconfig, "float": None}

def reference():
    torch.manual_seed(0)
    model = nn.Sequential(*[nn.Linear(32, 32, bias=False) for _ in range(5)]).eval()
    for layer in model:
        nn.init.orthogonal_(layer.weight)
    for index, size in ((1, 8), (3, 4)):  # one large weight leaves the others few levels
        model[index].weight.data[0, 0] += size
        model[index - 1].weight.data[0] = 0
    return model

def mixed(recipe_of=None, build=reference):
    chosen = {name: (recipe_of or {}).get(name, "int8") for name in "01234"}
    return tq.quantize_dynamic(build(), {name: QCONFIGS[recipe] for name, recipe in chosen.items()})

batches = list(torch.randn(4, 16, 32, generator=torch.Generator().manual_seed(1)))
"""
exec(MODELS, NAMES := {})
DATA, LAYER_BYTES = NAMES["batches"], 32 * 32
TWO_IN_FLOAT = (3 + 2 * 4) * LAYER_BYTES + 100


def tuned(mix=NAMES["mixed"], together=(), **goal):
    build = NAMES["reference"]
    recipes = {"int8": NAMES["mixed"], "float": build}
    batches = [Batch((x,)) for x in DATA]
    return Mixer(Trials(build(), Loop(batches, Options(), flows.engine())), recipes, together).mix(
        mix, Goal(**goal)
    )


def plain_db(recipe_of, data):
    return sqnr(outputs(NAMES["reference"](), data), outputs(NAMES["mixed"](recipe_of), data))


def in_float(mixing):
    return [name for name, recipe in mixing.chosen.recipe_of.items() if recipe == "float"]


@pytest.mark.parametrize("seed", range(20))
def test_the_frontier_holds_the_least_harm_for_every_size(seed):
    draw = random.Random(seed).randint
    items = [[(draw(0, 9), draw(0, 9)) for _ in range(draw(1, 3))] for _ in range(draw(1, 6))]
    totals = {tuple(map(sum, zip(*each, strict=True))) for each in itertools.product(*items)}
    unbeaten = [a for a in totals if not any(b != a and b[0] <= a[0] and b[1] <= a[1] for b in totals)]
    frontier = Frontier(items)
    assert list(zip(frontier.sizes, frontier.harms, strict=True)) == sorted(unbeaten)
    for point, total in enumerate(sorted(unbeaten)):
        taken = [options[at] for options, at in zip(items, frontier.options_of(point), strict=True)]
        assert tuple(map(sum, zip(*taken, strict=True))) == total


def test_a_frontier_too_long_to_keep_whole_keeps_its_ends_and_stays_near_the_best():
    """Harm is size given up, so the best for a size is to use all of it."""
    frontier = Frontier([[(0, 2.0**bit), (2**bit, 0.0)] for bit in range(20)])
    assert (frontier.sizes[0], frontier.sizes[-1]) == (0, 2**20 - 1) and len(frontier.sizes) < 2**15
    assert max(b - a for a, b in itertools.pairwise(frontier.sizes)) < 2**20 / 1000


def test_within_a_size_the_mix_is_the_best_of_all_and_is_confirmed():
    mixing = tuned(max_bytes=TWO_IN_FLOAT)
    pairs = itertools.combinations("01234", 2)
    best = max(pairs, key=lambda names: plain_db(dict.fromkeys(names, "float"), DATA[::2]))
    assert (in_float(mixing), mixing.outcome, len(mixing.trials)) == (list(best), "confirmed", 1)
    assert mixing.chosen.weight_bytes <= TWO_IN_FLOAT
    assert mixing.chosen.held_out_db == approx(plain_db(mixing.chosen.recipe_of, DATA[1::2]), abs=0.01)


def test_a_target_takes_the_smallest_mix_that_reaches_it_and_names_its_margin():
    one, two = (plain_db(dict.fromkeys(names, "float"), DATA) for names in ("1", "13"))
    mixing = tuned(target_db=one + 0.3 * (two - one))
    assert (in_float(mixing), mixing.outcome) == (["1", "3"], "confirmed") and len(mixing.trials) <= 3
    assert "keeps a margin" in describe_tuning(mixing)


def test_a_size_under_the_smallest_recipes_is_unreached():
    mixing = tuned(max_bytes=4 * LAYER_BYTES)
    assert (mixing.outcome, mixing.trials) == ("unreached", []) and "No mix fits" in describe_tuning(mixing)


def test_layers_with_one_weight_or_named_together_share_a_recipe():
    def tied():
        model = NAMES["reference"]()
        model[2].weight = model[0].weight
        return model

    one_in_float = (4 + 4) * LAYER_BYTES + 100
    assert in_float(tuned(max_bytes=one_in_float)) == ["1"]
    assert in_float(tuned(max_bytes=one_in_float, together=[["0", "1"]])) == ["3"]
    groups = find_groups([measured(tied(), NAMES["mixed"](build=tied), DATA[:1], blame_batches=0)])
    assert groups == [("0", "2"), ("1",), ("3",), ("4",)]
    with pytest.raises(ConfigError, match="`--together` names `9`"):
        tuned(max_bytes=one_in_float, together=[["0", "9"]])


def test_a_factory_that_ignores_the_mix_is_found_out():
    with pytest.raises(SpecError, match="ignores `recipe_of`"):
        tuned(mix=lambda recipe_of: NAMES["mixed"](), max_bytes=TWO_IN_FLOAT)
    partly = tuned(mix=lambda recipe_of: NAMES["mixed"](recipe_of | {"3": "int8"}), max_bytes=TWO_IN_FLOAT)
    assert "did not give `3`" in partly.note


def test_tune_says_why_it_passed_over_a_smaller_trial_that_reaches_the_target():
    trials = [
        Trial(name=f"rebuild {3 - n}", keep_float=["a"] * n, weight_bytes=10 + n, sqnr_db=db)
        for n, db in ((0, 9), (2, 21), (1, 20.1))
    ]
    tuning = Tuning(
        outcome="confirmed",
        goal=Goal(target_db=20),
        starts=trials[:1],
        trials=trials[1:],
        chosen=trials[1],
        margin_db=0.4,
        search_samples=8,
        held_out_samples=8,
    )
    assert "margin of 0.40 dB" in describe_tuning(tuning)
    assert "inside that margin: rebuild 2." in describe_tuning(tuning)


def test_the_command_saves_a_mix_that_build_then_compares_with_its_recipes(tmp_path):
    shipping = "\ndef saved():\n    import json\n    return mixed(json.load(open('mix.json')))\n"
    config = 'baseline = "m.py:reference"\ncandidate = "m.py:mixed"\ninputs = "m.py:batches"\n'
    recipes = '[recipes]\nint8 = "m.py:mixed"\nfloat = "m.py:reference"\n'
    project = Project.create(tmp_path, {"m.py": MODELS + shipping, "nsreport.toml": config + recipes})
    code, printed = project.run("tune")
    assert code == 2 and "one goal" in printed
    code, printed = project.run("tune", f"--max-size={TWO_IN_FLOAT}", "--save=mix.json")
    assert code == 0, printed
    mix = json.loads((project.root / "mix.json").read_text())
    assert mix == {name: "float" if name in "13" else "int8" for name in "01234"}

    code, printed = project.run("build", "--candidate=m.py:saved", "--blame-batches=0")
    assert code == 0 and printed.count("★") == 4, printed
    current = project.report()["runs"][0]["current"]
    found = [each["outputs"][0]["sqnr_db"] for each in (current, current["recipes"][0])]
    assert found == approx([plain_db(mix, DATA), plain_db({}, DATA)], abs=0.01)
