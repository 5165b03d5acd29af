from nsreport.github.commands import Annotation
from nsreport.github.showing.annotations import choose_annotations
from nsreport.report import schema
from tests.github import world

LAYERS = [world.layer("stem", 10), world.layer("body", 20), world.layer("head", 5, in_project=False)]
SETTING = schema.SettingChange(what="weights", before="per-channel", after="per-tensor")


def regression(**changes):
    findings = [
        schema.Finding(cause="clipping", layers=["stem"]),
        schema.Finding(cause="per-tensor-weights", layers=["body"], new=True),
    ]
    rows = [schema.LayerChange(name="body", status="changed", settings=[SETTING])]
    details = {"layers": LAYERS, "findings": findings, "culprits": ["body", "head"], "rows": rows}
    return world.run("fail", drop_db=6, **details | changes)


def test_culprits_lead_then_new_findings_then_old_ones_then_the_verdict():
    found = choose_annotations(world.report(regression()), "vision/")
    assert [(a.level, a.title, a.file, a.line) for a in found] == [
        ("error", "Culprit: body", "vision/models.py", 20),
        ("error", "Culprit: head", None, None),
        ("warning", "per-tensor-weights: body", "vision/models.py", 20),
        ("notice", "clipping: stem", "vision/models.py", 10),
        ("error", "nsreport: fail", None, None),
    ]
    assert "weights: per-channel to per-tensor" in found[0].message


def test_backends_that_agree_mark_a_line_once():
    both = world.report(regression(), regression(backend="qnnpack"))
    assert choose_annotations(both) == choose_annotations(world.report(regression()))


def test_many_culprits_leave_room_for_the_verdict_and_the_failed_step():
    found = choose_annotations(world.report(regression(culprits=[f"layer{index}" for index in range(30)])))
    assert len(found) < 10
    assert (found[0].title, found[-1].title) == ("Culprit: layer0", "nsreport: fail")


def test_an_unchanged_model_marks_nothing():
    old = schema.Finding(cause="clipping", layers=["stem"])
    assert choose_annotations(world.report(world.run(layers=LAYERS, findings=[old]))) == []


def test_names_are_escaped_as_the_runner_expects():
    command = Annotation("error", "50%0A\r\n::error::a,b", "layer4.1:add,x", "a,b\n.py", 3).command()
    assert command == "::error title=layer4.1%3Aadd%2Cx,file=a%2Cb%0A.py,line=3::50%250A%0D%0A::error::a,b"
