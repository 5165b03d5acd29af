"""The Action's steps with `[models.NAME]`."""

from nsreport.github import produce
from nsreport.github.showing.annotations import annotations_of_all
from nsreport.report.file import read_report
from nsreport.report.report_set import ReportSet, read_reports, write_index
from tests.github import world
from tests.github.job import CONFIG, put

TWO = CONFIG + '[models.a]\nbackends = ["x86", "qnnpack"]\n[models.b]\n'


def failing(name, drop_db):
    layers = [world.layer(f"conv{index}", index + 1) for index in range(8)]
    run = world.run("fail", drop_db=drop_db, layers=layers, culprits=[layer.name for layer in layers])
    return world.report(run, name=name)


def test_the_models_share_the_annotations_and_each_gets_its_first_culprit():
    reports = ReportSet("nsreport", {"a": failing("a", 3), "b": failing("b", 9), "c": world.report()})
    *marks, verdict = annotations_of_all(reports)
    assert [mark.title for mark in marks[:3]] == [
        "b: Culprit: conv0",
        "a: Culprit: conv0",
        "b: Culprit: conv1",
    ]
    assert (len(marks), verdict.title, verdict.level) == (7, "nsreport: fail", "error")
    assert [line[:7] for line in verdict.message.splitlines()] == ["b: fail", "a: fail"]


def test_a_job_that_was_killed_comments_the_models_that_it_finished(start, github):
    job = start({"nsreport.toml": TWO})
    plan = job.prepare()
    write_index(plan.out, plan.name, plan.models)
    put(world.report(world.run(sqnr_db=31.4)), plan.out / "a")

    job.publish()

    assert [job.outputs[key] for key in ("verdict", "exit-code", "sqnr", "drop")] == ["error", "2", "", ""]
    (comment,) = github.comments
    assert "| `b` | Error |" in comment["body"] and "| `a` | Pass | 31.4 dB |" in comment["body"]


def test_jobs_that_build_one_model_each_keep_apart(start):
    job = start({"nsreport.toml": TWO})
    alone = [job.prepare(model=name) for name in "ab"]
    shards = [job.prepare(model=name, shard="1/1") for name in "ab"]
    assert "--model=a" in alone[0].flags
    assert [plan.name for plan in alone + shards] == ["a", "b", "nsreport", "nsreport"]
    assert len({plan.artifact for plan in alone + shards}) == 4


def test_the_merging_job_misses_a_model_and_a_backend_whose_jobs_all_died(start):
    plan = start({"nsreport.toml": TWO}).prepare(mode="merge")
    whole = read_report(world.ROOT / "tests/fixtures/549f8ab/reports/whole.json")
    put(whole.replace(name="a", options={**whole.options, "model": ["a"]}), plan.downloads / "part/a")
    produce.produce_report(plan)
    errors = [report.error for report in read_reports(plan.out).reports.values()]
    assert ["`qnnpack`" in errors[0], "of this model" in errors[1]] == [True, True]
