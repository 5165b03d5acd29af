"""An output's figures, made from its sums alone."""

import math

from nsreport.judging.figures import parts
from nsreport.judging.figures.answers import judge_answers
from nsreport.judging.figures.bootstrap import interval_of
from nsreport.judging.figures.language import kl_percentiles, perplexity
from nsreport.judging.figures.neighbours import with_neighbours
from nsreport.report.schema import LeftOut, LeftOutKind, MeasuredOutput, Output, Part, Sums
from nsreport.report.sums import figure_db, significant, sqnr_db

# Integers that differ this often are likelier to be quantities than classes.
_OFTEN = 0.25
_FEWEST_TO_VARY = 8
# What varies by less than this part of its power is constant, but for float rounding.
_CONSTANT = 1e-11


def judge_output(output: MeasuredOutput, seed: int) -> Output:
    if output.sums.answers and output.sums.answers.vectors:
        output = output.replace(sums=output.sums.replace(answers=with_neighbours(output.sums.answers)))
    sums = output.sums
    figures: dict[str, object] = {"sqnr_db": None, "left_out": _left_out(output)}
    is_measured = not sums.unlike_batches and figure_db(sums.raw) is not None
    if (answers := sums.answers) and answers.kind in ("text", "detections", "neighbours"):
        # Plain rows are a set only once their numbers have differed.
        is_plain = output.reading.role == "values" and not answers.wrong
        figures["answers"] = None if is_plain else judge_answers(answers)
    elif answers and (output.is_labels or is_measured):
        figures["answers"] = judged = judge_answers(answers)
        if output.is_labels or answers.kind == "decisions":
            decided = answers.total if output.is_labels else sums.rows
            figures["disagreement"] = round(answers.wrong / decided, 6) if decided else None
        else:
            figures["top1_agreement"] = judged.agreement
    if is_measured and not output.is_labels:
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
    if output.is_labels and sums.answers and sums.answers.wrong > _OFTEN * sums.answers.total:
        found["numbers"] = raw
    return {kind: each for kind, each in found.items() if each and each.count}


def _left_out(output: MeasuredOutput) -> list[LeftOut]:
    reading = output.reading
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


def _varying_db(output: MeasuredOutput) -> float | None:
    sums, samples = output.sums.variation, sum(len(batch.signal) for batch in output.sums.batches)
    if sums is None or min(sums.count, samples) < _FEWEST_TO_VARY:
        return None
    varying = sums.squares - sum(value**2 for value in sums.sum) / sums.count
    return sqnr_db(varying, output.sums.raw.error) if varying > _CONSTANT * output.sums.raw.signal else None


def _real_figures(output: MeasuredOutput, seed: int) -> dict[str, object]:
    sums, raw = output.sums, output.sums.raw
    figures: dict[str, object] = {
        "sqnr_db": figure_db(raw),
        "varying_sqnr_db": _varying_db(output),
        "max_error": significant(sums.max_error),
        "interval": interval_of(output, seed),
        "worst_cosine": sums.worst_cosine,
        "parts": [
            Part(
                name=part.name,
                sqnr_db=sqnr_db(each.signal, each.error),
                chance_db=part.chance_db,
                is_of_samples=part.axis is None,
                level_db=sqnr_db(each.signal * sums.gated.count, sums.gated.signal * each.count),
            )
            for part in parts.find_parts(output)
            if (each := parts.sums_of(output, part, output))
        ],
    }
    if norms := math.sqrt(raw.signal) * math.sqrt(sums.candidate_energy):
        cosine = (raw.signal + sums.candidate_energy - raw.error) / (2 * norms)
        figures["cosine"] = round(max(-1.0, min(1.0, cosine)), 7)
    if sums.centred is not None and sums.rows:
        figures["centred_sqnr_db"] = figure_db(sums.centred)
    if (sums.centred or sums.tokens) and sums.rows:
        figures |= {"kl": significant(sums.kl / sums.rows), "kl_percentiles": kl_percentiles(sums)}
        figures["perplexity"] = perplexity(sums.tokens)
    return figures
