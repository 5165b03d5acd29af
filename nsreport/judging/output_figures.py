"""An output's figures, made from its sums alone."""

import math

from nsreport.judging import parts
from nsreport.judging.bootstrap import interval_of
from nsreport.judging.language_figures import kl_percentiles, perplexity
from nsreport.report.schema import LeftOut, LeftOutKind, MeasuredOutput, Output, Part, Sums
from nsreport.report.sums import figure_db, significant, sqnr_db

# Integers that differ this often are likelier to be quantities than classes.
_OFTEN = 0.25


def judge_output(output: MeasuredOutput, seed: int) -> Output:
    sums = output.sums
    figures: dict[str, object] = {"sqnr_db": None, "left_out": _left_out(output)}
    if sums.labels and sums.labels.count:
        figures["disagreement"] = round(sums.labels.differing / sums.labels.count, 6)
    if not sums.labels and not sums.unlike_batches and figure_db(sums.raw) is not None:
        figures |= _real_figures(output, seed)
    return Output.extending(output, **figures)


def left_out_sums(output: MeasuredOutput) -> dict[LeftOutKind, Sums]:
    sums, raw = output.sums, output.sums.raw
    found: dict[LeftOutKind, Sums | None] = {
        "padding": sums.padding,
        "masked": sums.masked,
        "fraction": sums.fraction,
    }
    if sums.centred and sums.centred != raw:
        found["offset"] = Sums(
            signal=raw.signal, error=max(raw.error - sums.centred.error, 0), count=sums.rows
        )
    if sums.labels and raw.count and sums.labels.differing > _OFTEN * sums.labels.count:
        found["numbers"] = raw
    return {kind: each for kind, each in found.items() if each and each.count}


def _left_out(output: MeasuredOutput) -> list[LeftOut]:
    reading = output.reading
    if reading is None:
        return []
    guesses = {
        "padding": bool(reading.mask and reading.mask.guessed),
        "masked": reading.guessed or reading.role != "logits",
    }
    return [
        LeftOut(
            kind=kind, sqnr_db=figure_db(sums), count=sums.count, guessed=guesses.get(kind, reading.guessed)
        )
        for kind, sums in left_out_sums(output).items()
    ]


def _real_figures(output: MeasuredOutput, seed: int) -> dict[str, object]:
    sums, raw = output.sums, output.sums.raw
    role = output.reading.role if output.reading else "logits" if sums.centred else "values"
    figures: dict[str, object] = {
        "sqnr_db": figure_db(raw),
        "max_error": significant(sums.max_error),
        "interval": interval_of(output, seed),
        "worst_cosine": sums.worst_cosine,
        "parts": [
            Part(name=part.name, sqnr_db=sqnr_db(each.signal, each.error), chance_db=part.chance_db)
            for part in parts.find_parts(output)
            if (each := parts.sums_of(output, part, output))
        ],
    }
    if norms := math.sqrt(raw.signal) * math.sqrt(sums.candidate_energy):
        cosine = (raw.signal + sums.candidate_energy - raw.error) / (2 * norms)
        figures["cosine"] = round(max(-1.0, min(1.0, cosine)), 7)
    if sums.rows and role == "multilabel":
        figures["disagreement"] = round(1 - sums.agreeing_rows / sums.rows, 6)
    elif sums.rows and (role != "values" or sums.tokens):
        figures["top1_agreement"] = round(sums.agreeing_rows / sums.rows, 6)
    if sums.centred is not None and sums.rows:
        figures["centred_sqnr_db"] = figure_db(sums.centred)
    if (sums.centred or sums.tokens) and sums.rows:
        figures |= {"kl": significant(sums.kl / sums.rows), "kl_percentiles": kl_percentiles(sums)}
        figures["perplexity"] = perplexity(sums.tokens)
    return figures
