"""Reports made up from the schema, whose figures the tests know beforehand."""

import math
import random

from nsreport import Report
from nsreport.judging.gates.breaches import breach
from nsreport.report import schema as s

DROP = s.Figure(kind="sqnr", name="logits", value=18, before=24, change=6, limit=2)
HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "</script><script>alert(1)</script>",
    '"><svg onload=alert(1)>',
    "@octocat #12 :smile: $x$",
    "[click](javascript:alert(1)) ![](http://127.0.0.1:9/x.png)",
    "a|b\\|c`d``e",
    "</details>\n\n# heading\n::error::boom ##[error]boom",
    "[bold red]rich[/] \x1b[2J \u202e",
    "`" * 1200 + " **bold** @octocat",
    "{{ 7 * 7 }} www.example.com",
]


def grid(high: float) -> s.Quantization:
    return s.Quantization(
        dtype="quint8", granularity="per-tensor", scale=high / 255, zero_point=0, low=0, high=high
    )


def layer(
    name: str, local: float | None, cumulative: float | None, share: float | None, /, **fields
) -> s.Layer:
    noise = random.Random(name)
    weight = s.Weight(
        name=f"{name}.weight",
        sqnr_db=41.5,
        worst_channel_sqnr_db=33.0,
        channel_sqnr_db=[round(noise.uniform(33, 48), 2) for _ in range(64)],
    )
    counts = [int(9000 * math.exp(-at / 7) * noise.uniform(0.5, 1)) + 1 for at in range(64)]
    stored = s.Quantization(dtype="qint8", granularity="per-channel", bits=8, symmetric=True, scale=0.00312)
    usual = {
        "kind": "conv",
        "quantized": True,
        "weights": [weight],
        "inputs": [s.LayerInput(argument="input", producer=f"{name}_before", sqnr_db=30.5)],
        "settings": s.Settings(weight=stored, output=grid(3)),
        "module_class": "Conv2d",
        "shape": [8, 64, 56, 56],
        "source": s.Source(file="models.py", line=42, in_project=True),
        "ops": [name, f"{name}_bn", f"{name}_relu"],
        "candidate_ops": ["quantized.conv2d_relu"],
        "sampled": s.Sampled(
            local_error=1,
            error_sources=s.ErrorSources(weights=0.7, output=0.3),
            histogram=s.Histogram(exponent=-4, first=0, counts=counts),
        ),
        "harm": share and abs(share),
        "harm_is_measured": (share or 0) > 0.01,
    }
    return s.Layer(
        name=name, local_sqnr_db=local, cumulative_sqnr_db=cumulative, share=share, **usual | fields
    )


def measurement(sqnr_db: float | None, layers: list[s.Layer], **fields) -> s.Measurement:
    output = s.Output(
        name="logits",
        reading=s.Reading(role="logits", source="declared"),
        answers=s.Answers(kind="class", count=64, agreement=0.875),
        sqnr_db=sqnr_db and sqnr_db + 10,
        centred_sqnr_db=sqnr_db,
        top1_agreement=0.875,
        kl=0.0123,
        cosine=0.9912,
        max_error=1.5,
        interval=sqnr_db and s.Interval(low=sqnr_db - 1, high=sqnr_db + 1),
    )
    usual = {
        "samples": 64,
        "outputs": [output],
        "flow": "fx",
        "blame": s.Blame(method="gradient", samples=16, unexplained=0.04),
        "coverage": s.Coverage(
            layers=len(layers) + 1,
            compared_layers=len(layers),
            quantized_layers=len(layers),
            weights=1000,
            compared_weights=990,
            quantized_weights=900,
            reference_weight_bytes=4_000_000,
            weight_bytes=1_300_000,
        ),
    }
    return s.Measurement(layers=layers, **usual | fields)


def five_layers(faulty: bool) -> list[s.Layer]:
    one_scale = s.Settings(weight=s.Quantization(dtype="qint8", granularity="per-tensor"), output=grid(3))
    fault = {"settings": one_scale} if faulty else {}
    return [
        layer("stem", 35.0, 35.0, 0.05),
        layer("body.0.conv", 9.5 if faulty else 33.0, 9.4 if faulty else 31.0, 0.8, **fault),
        layer("body.0:add", 200.0, 12.0 if faulty else 30.0, -0.01, kind="add", weights=[]),
        layer("body.1.conv", 100.0, 14.0 if faulty else 28.0, 0.12),
        layer(
            "head", None, 18.0 if faulty else 24.0, 0.0, kind="linear", quantized=False, settings=s.Settings()
        ),
    ]


def regression_run(backend: str = "x86") -> s.Run:
    current = measurement(
        18.0,
        five_layers(faulty=True),
        findings=[
            s.Finding(
                cause="per-tensor-weights",
                layers=["body.0.conv"],
                evidence="12 of 64 channels of `body.0.conv` get under a sixteenth of the levels.",
                explains=0.8,
                new=True,
            ),
            s.Finding(
                cause="clipping", layers=["stem"], evidence="2% of the values are clipped.", explains=0.05
            ),
        ],
        unmatched=[s.Unmatched(name="aux", side="reference", reason="The candidate never calls it.")],
        worst_samples=[s.Sample(batch=3, index=7, output="logits", sqnr_db=6.5)],
        accuracy=s.Accuracy(
            labelled=64,
            reference_correct=60,
            candidate_correct=56,
            flipped=8,
            flips=[s.Flip(batch=3, index=7, label=2, reference=2, candidate=5)],
        ),
        metrics=[
            s.Score(
                name="f1",
                reference=0.75,
                candidate=0.5,
                totals=s.MeanSums(reference_total=48, candidate_total=32, samples=64),
            )
        ],
        missed_fusions=[["body.1.conv", "head"]],
    )
    setting = s.SettingChange(what="weights", before="per-channel", after="per-tensor")
    change = s.Change(
        drop_db=6.0,
        output="logits",
        interval=s.Interval(low=4.5, high=7.0),
        culprits=["body.0.conv"],
        ranked_by="share",
        layers=[
            s.LayerChange(
                name="body.0.conv", status="changed", settings=[setting], local_drop_db=23.5, growth=0.97
            ),
            s.LayerChange(name="dropout", status="removed"),
        ],
    )
    return s.Run(
        backend=backend,
        verdict="fail",
        current=current,
        previous=measurement(24.0, five_layers(faulty=False)),
        change=change,
        repair=s.Repair(
            keep_float=["body.0.conv"], before_db=18, estimated_db=25, measured_db=24.5, added_bytes=27_000
        ),
        machine=s.Machine(cpu="Some CPU", instruction_set="AVX2", threads=2, packages={"torch": "2.13.0"}),
    )


def regression(**fields) -> s.Report:
    usual = {
        "verdict": "fail",
        "runs": [regression_run()],
        "reasons": [breach("dropped", DROP, against="previous").replace(backend="x86")],
        "command": ["nsreport", "build", "--candidate", "my models.py:int8", "--base-ref", "main"],
        "options": {"max_drop": 2.0, "backends": ["x86"], "min_sqnr": None},
        "commit": "1f" * 20,
        "base": s.Base(ref="main", commit="2e" * 20),
        "inputs": s.Inputs(sha256="3d" * 32, batches=8, samples=64),
    }
    return Report(**usual | fields)


def steady_run(backend: str = "x86", **fields) -> s.Run:
    same = measurement(24.0, five_layers(faulty=False), **fields)
    return s.Run(backend=backend, verdict="pass", current=same, previous=same, change=s.Change(drop_db=0))


def unexplained_run() -> s.Run:
    errors = dict.fromkeys(["local_sqnr_db", "cumulative_sqnr_db", "share", "harm", "sampled"])
    inputs = [s.LayerInput(argument="input", producer="before")]
    layers = [each.replace(**errors, inputs=inputs) for each in five_layers(faulty=False)]
    same = measurement(24.0, layers, blame=None, is_explained=False)
    return s.Run(backend="x86", verdict="pass", current=same, previous=same, change=s.Change(drop_db=0))


def three_backends() -> s.Report:
    broken = s.Run(backend="onednn", current=None, error="The worker was killed.\nIt ran out of memory.")
    return regression(verdict="error", runs=[steady_run("qnnpack"), regression_run(), broken])


def deep(layers: int, backends: int = 1) -> s.Report:
    """Every layer has changed, and has all that a layer can show."""
    names = [f"model.encoder.layers.{at // 8}.attention.proj_{at % 8}" for at in range(layers)]
    run = regression_run()
    now = [layer(name, 20 + at * 7 % 19, 30 - 12 * at / layers, 1 / layers) for at, name in enumerate(names)]
    before = [
        x.model_copy(update={"settings": x.settings.model_copy(update={"output": grid(4)})}) for x in now
    ]
    scales = (
        s.SettingChange(what="output scale", before=str(at + 4), after="3", origin="calibrated")
        for at in range(layers)
    )
    changes = [s.LayerChange(name=name, status="changed", settings=[next(scales)]) for name in names]
    update = {
        "current": measurement(18.0, now),
        "previous": measurement(24.0, before),
        "change": s.Change(drop_db=6, output="logits", culprits=names[:3], layers=changes),
    }
    return regression(runs=[run.model_copy(update=update | {"backend": f"b{at}"}) for at in range(backends)])


BERT_CULPRIT = "bert.encoder.layer.21.attention.output.dense"
_BERT_BLOCK = {
    "attention.self": ["query", "key", "value", "softmax"],
    "attention.output": ["dense", "add", "LayerNorm"],
    "intermediate": ["dense", "intermediate_act_fn"],
    "output": ["dense", "add", "LayerNorm"],
}


def bert() -> s.Report:
    """372 layers with BERT's long names and much the same SQNR, so that their dots overlap."""
    parts = [f"{module}.{leaf}" for module, leaves in _BERT_BLOCK.items() for leaf in leaves]
    names = [f"bert.encoder.layer.{block}.{part}" for block in range(31) for part in parts]
    noise = random.Random(0)
    before = [
        layer(name, 35 + noise.random(), 34 - at / 40, 0.001, kind=_bert_kind(name))
        for at, name in enumerate(names)
    ]
    faulty = layer(BERT_CULPRIT, 10.5, 10.4, 0.629, kind="linear")
    run = regression_run()
    own = run.change.layers[0].model_copy(update={"name": BERT_CULPRIT})
    update = {
        "current": measurement(18.0, [faulty if x.name == BERT_CULPRIT else x for x in before]),
        "previous": measurement(24.0, before),
        "change": run.change.model_copy(update={"culprits": [BERT_CULPRIT], "layers": [own]}),
        "repair": run.repair.model_copy(update={"keep_float": [BERT_CULPRIT]}),
    }
    return regression(runs=[run.model_copy(update=update)])


def _bert_kind(name: str) -> str:
    leaf = name.rpartition(".")[2]
    return "linear" if leaf in ("query", "key", "value", "dense") else leaf.lower()


def with_text_everywhere(text: str) -> s.Report:
    """Each free string of a report that uses every part of the schema starts with the text."""
    doubting = steady_run("qnnpack", doubts=["d"], notes=["n"]).model_copy(update={"base_error": "e"})
    base = s.Base(
        ref="r",
        missing="m",
        gate_changes=[s.SettingChange(what="w", before="b", after="a")],
        changed_dependency_files=["f"],
    )
    broken = s.Run(backend="onednn", current=None, error="e")
    report = regression(runs=[regression_run(), doubting, broken], base=base, notes=["n"], team_notes="t")
    closed = {
        "verdict",
        "cause",
        "flow",
        "granularity",
        "code",
        "side",
        "status",
        "method",
        "paired_by",
        "ranked_by",
        "origin",
        "figure",
        "against",
        "reading",
        "answers",
    }

    def spoil(value):
        if isinstance(value, dict):
            return {key: item if key in closed else spoil(item) for key, item in value.items()}
        if isinstance(value, list):
            return [spoil(item) for item in value]
        return f"{text} {value}" if isinstance(value, str) else value

    return Report.model_validate(spoil(report.model_dump()) | {"options": {text: text}})


WHY_NO_LAYERS = "The model is a plain function, whose layers cannot be watched."


def without_layers(*sides: str) -> s.Report:
    """`sides` are the run's measurements that have outputs alone."""
    bare = {"why_no_layers": WHY_NO_LAYERS, "blame": None, "coverage": s.Coverage()}
    now = measurement(18.0, [], **bare) if "current" in sides else measurement(18.0, five_layers(True))
    before = measurement(24.0, [], **bare) if "previous" in sides else measurement(24.0, five_layers(False))
    unpaired = [s.LayerChange(name=x.name, status="added") for x in now.layers]
    unpaired += [s.LayerChange(name=x.name, status="removed") for x in before.layers]
    change = s.Change(drop_db=6.0, output="logits", layers=unpaired)
    return regression(
        runs=[s.Run(backend="x86", verdict="fail", current=now, previous=before, change=change)]
    )
