"""Sections about logits and language models: perplexity, the tail of KL, and what each model wrote."""

from collections.abc import Sequence

from nsreport.rendering.sections.leading import previous_output
from nsreport.rendering.sections.section import Column, Section, figure, table
from nsreport.report import notation
from nsreport.report.schema import Generation, Measurement, Output, Run, Token
from nsreport.wording import counted, name

_MARK = "▸"
_PERCENTILES = {"50": "Median", "90": "90th percentile", "99": "99th percentile", "100": "Largest"}
_NO_TEXT = " The tokens are shown as numbers; `--tokenizer` would give their text."
# The most characters of one text: in a line of a terminal or a comment, and elsewhere.
BRIEF, WHOLE = 40, 280


def language_output(measurement: Measurement | None) -> Output | None:
    return next((each for each in measurement.outputs if each.sums.tokens), None) if measurement else None


def same_text(generations: Sequence[Generation]) -> str:
    same = sum(each.is_same for each in generations)
    return f"{same} of {len(generations)} ({notation.portion(same, len(generations))})"


def distributions(run: Run) -> list[Section]:
    """The perplexity, and the percentiles of each output's KL."""
    assert run.current
    rows = []
    for output in run.current.outputs:
        for shown, label in ((output, ""), (previous_output(run, output), ", previous")):
            if shown and shown.kl_percentiles:
                figures = [shown.kl, *map(shown.kl_percentiles.get, _PERCENTILES)]
                rows.append([name(output.name) + label, *map(notation.significant, figures)])
    columns: list[Column | str] = ["Output", *map(figure, ("Mean", *_PERCENTILES.values()))]
    footnote = "In nats, from the reference's probabilities to the candidate's, for each prediction."
    return [*_perplexity(run.current), *table("KL divergence", columns, rows, footnote)]


def worst_positions(measurement: Measurement, length: int = WHOLE) -> list[Section]:
    output = language_output(measurement)
    positions = output.sums.tokens.worst_positions if output and output.sums.tokens else []
    rows = [
        [
            _end(_text(each.context_text, each.context_tokens), length),
            _token(each.reference),
            _token(each.candidate),
            notation.significant(each.kl),
            f"{each.batch}, {each.index}, {each.position}",
        ]
        for each in positions
    ]
    columns = ("After", "Reference", "Candidate", figure("KL"), "Batch, index, position")
    footnote = "The token that each model finds likeliest to follow, and its probability."
    lacks_text = any(each.context_text is None for each in positions)
    return table("Worst positions", columns, rows, footnote + _NO_TEXT * lacks_text)


def generations(measurement: Measurement, length: int = WHOLE) -> list[Section]:
    """Those that part soonest come first."""
    found = sorted(measurement.generations, key=lambda each: (each.is_same, each.shared_tokens))
    footnote = f"Greedy tokens after each prompt. Same text: {same_text(found)}."
    footnote += f" {_MARK} marks the first token that differs." * any(not each.is_same for each in found)
    footnote += _NO_TEXT * any(each.shared_text is None for each in found)
    rows = [_generation_row(each, length) for each in found]
    return table("Generated text", ("Prompt", "Reference", "Candidate"), rows, footnote)


def _perplexity(measurement: Measurement) -> list[Section]:
    output = language_output(measurement)
    if output is None or (found := output.perplexity) is None:
        return []
    text = (
        f"The candidate's is {notation.growth(found.candidate / (found.reference or 1))} "
        "against the reference's"
    )
    if bounds := found.ratio_interval:
        text += f" (95% interval: {notation.growth(bounds.low)} to {notation.growth(bounds.high)})"
    text += f", over {counted(found.tokens, 'token')}. Padding and each sample's first token do not count."
    return [Section("Perplexity", paragraphs=[text])]


def _generation_row(generation: Generation, length: int) -> list[str]:
    prompt = _text(generation.prompt_text, generation.prompt_tokens)
    prompt = _end(prompt, length) if prompt else f"batch {generation.batch}, index {generation.index}"
    reference = _text(generation.reference_text, generation.reference_tokens)
    candidate = _text(generation.candidate_text, generation.candidate_tokens)
    if generation.is_same:
        return [prompt, _start(reference, length), "the same"]
    shared = _text(generation.shared_text, generation.reference_tokens[: generation.shared_tokens])
    start = f"{_end(shared, length // 2)} " if shared else ""
    return [
        prompt,
        *(f"{start}{_MARK} {_start(text[len(shared) :], length)}" for text in (reference, candidate)),
    ]


def _token(token: Token) -> str:
    return f"{name(token.text or str(token.id))} {notation.percent(token.probability)}"


def _text(text: str | None, tokens: Sequence[int]) -> str:
    return " ".join(map(str, tokens)) if text is None else text


def _start(text: str, length: int) -> str:
    return name(text if len(text) <= length else f"{text[: length - 1]}…") if text else "nothing"


def _end(text: str, length: int) -> str:
    return name(text if len(text) <= length else f"…{text[1 - length :]}")
