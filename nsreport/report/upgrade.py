"""Brings a stored report to the current format. No other code knows what an older one lacks."""

from collections.abc import Callable, Iterator
from typing import Any

Document = dict[str, Any]
# The doubts that arose while the models ran start with these words.
_OBSERVED = ("The reference", "The candidate", "The baseline", "A plain call")
# By the last word of what changed.
_ORIGINS = {"scale": "calibrated", "point": "calibrated", "SQNR": "measured"}


def upgraded(document: Document) -> Document:
    """Changes `document`.

    One that is not shaped like a report raises a LookupError, TypeError or the like.
    """
    while step := _STEPS.get(document["format"]):
        step(document)
        document["format"] += 1
    return document


def _from_format_1(report: Document) -> None:
    measurements = list(_measurements(report))
    for measurement in measurements:
        _upgrade_metrics(measurement)
        doubts = measurement.get("doubts", [])
        measurement.setdefault("observed_doubts", [each for each in doubts if each.startswith(_OBSERVED)])
        if measurement.get("layers") and not measurement.get("sampling"):
            measurement["sampling"] = {"batches": list(range(min(measurement.get("batches", 0), 10**6)))}
        for layer in measurement.get("layers", []):
            _upgrade_layer(layer, has_harms=bool((measurement.get("blame") or {}).get("draws")))
        for holder in (measurement, measurement.get("twin"), *measurement.get("recipes", [])):
            for output in holder["outputs"] if holder else ():
                _upgrade_output(output, "declared" if report.get("options", {}).get("logits") else "name")
    for run in report["runs"]:
        for change in filter(None, (run.get("change"), (run.get("anchor") or {}).get("drift"))):
            for setting in (each for row in change.get("layers", []) for each in row.get("settings", [])):
                setting["origin"] = _ORIGINS.get(setting["what"].split()[-1], "chosen")
    for reason in report.get("reasons", []):
        reason["code"] = "no-previous" if reason["code"] == "no-gate" else reason["code"]
    if (options := report.get("options")) and "local_batches" not in options:
        # Such a run took every batch, and never cut a batch of texts to fit the memory.
        options["local_batches"] = "all"
        outputs = (output for each in measurements for output in each["outputs"])
        batches = (batch for output in outputs for batch in output.get("sums", {}).get("batches", []))
        sizes = [len(batch["signal"]) for batch in batches if batch.get("per_sample", True)]
        if options.get("tokenizer") and not options.get("batch_size") and sizes:
            options["batch_size"] = max(sizes)


def _measurements(report: Document) -> Iterator[Document]:
    for run in report["runs"]:
        anchor = run.get("anchor") or {}
        yield from filter(None, (run.get("current"), run.get("previous"), anchor.get("measurement")))


def _upgrade_layer(layer: Document, has_harms: bool) -> None:
    """Shares stand in for the harms that it lacks, and the sizes of its errors for their split."""
    if not has_harms and layer.get("share") is not None:
        layer["harm"], layer["own_harm"] = (abs(layer.get(key) or 0) for key in ("share", "own_share"))
    if not (sampled := layer.get("sampled")):
        return
    if not has_harms:
        sampled["harm_error"] = abs(sampled.get("blamed_error", 0))
    sampled["estimated_error"], rest = sampled.get("harm_error", 0), sampled.get("local_error", 0)
    sizes = {
        "bias": sampled.pop("bias_error", 0) + sampled.pop("overflow_error", 0),
        "other": sampled.get("kernel_error", 0),
    }
    for side in (side for side in ("output", "input") if sampled.get(side)):
        grid, is_amplified = sampled[side], side == "input" and layer["kind"] not in ("add", "sub", "cat")
        gain = sampled["local_signal"] / (grid["signal"] or 1) if is_amplified else 1
        sizes[side] = gain * (grid["rounding_error"] + grid["clipping_error"])
    sources = sampled["error_sources"] = {"weights": 0, "other": 0}
    for name, size in sizes.items():
        sources[name] = max(min(size, rest), 0)
        rest -= sources[name]
    is_weights = layer.get("weights") and not (layer.get("evidence") or {}).get("constants")
    sources["weights" if is_weights else "other"] += rest


def _upgrade_metrics(measurement: Document) -> None:
    if (only := measurement.pop("metric", None)) and "metrics" not in measurement:
        means = {side: only[f"{side}_total"] / max(only["samples"], 1) for side in ("reference", "candidate")}
        measurement["metrics"] = [{"name": only["name"], **means, "totals": only}]


def _upgrade_output(output: Document, source: str) -> None:
    is_logits = output.pop("logits", False) or output.get("centred_sqnr_db") is not None
    if not output.get("reading"):
        output["reading"] = {"role": "logits", "source": source} if is_logits else {}
    sums = output.setdefault("sums", {})
    rows, agreeing, labels = sums.get("rows", 0), sums.pop("agreeing_rows", 0), sums.pop("labels", None)
    if labels:
        count, wrong = labels["count"], labels["differing"]
        batches = [
            {"batch": b["batch"], "total": b["signal"], "wrong": b["error"]} for b in sums.pop("batches")
        ]
        # Of the classes, only the commonest one's size was kept.
        classes = {"the commonest": [count - labels["uncommon"], 0, 0]}
        more = {"batches": batches, "differences": labels["first"], "classes": classes}
        sums["answers"] = {"kind": "class", "count": count, "total": count, "wrong": wrong, **more}
    elif output["reading"].get("role") == "multilabel":  # the positive decisions were not counted
        sums["answers"] = {"kind": "decisions", "wrong": rows - agreeing}
    elif rows:
        kind = "token" if sums.get("tokens") else "class"
        sums["answers"] = {"kind": kind, "count": rows, "total": rows, "wrong": rows - agreeing}
    if (answers := sums.get("answers")) and answers.get("total") and not sums["raw"].get("non_finite"):
        agreement = round(1 - answers["wrong"] / answers["total"], 6)
        output["answers"] = {"kind": answers["kind"], "count": answers["count"], "agreement": agreement}


_STEPS: dict[int, Callable[[Document], None]] = {1: _from_format_1}
