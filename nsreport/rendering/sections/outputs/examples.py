"""The samples whose answers differ most: two transcripts, the boxes lost, or the neighbours that changed."""

from collections.abc import Sequence

from nsreport.rendering.sections.section import Column, Section, figure, table
from nsreport.report.schema import Answer, Example, Measurement, Run
from nsreport.wording import clip, code_span, name, visible

_TITLES = {
    "text": ("The texts that differ most", "Word errors", "Reference", "Candidate"),
    "detections": ("The images whose boxes differ most", "Unpaired", "Lost", "New"),
    "neighbours": ("The samples whose neighbours changed most", "Changed", "Lost", "New"),
}
_WORDS_BEFORE, _LONGEST_TEXT, _LONGEST_NAME = 8, 200, 60
_MOST_LISTED = {"detections": 3, "neighbours": 1}


def worst_examples(run: Run) -> list[Section]:
    sections = []
    for output in run.current.gated_outputs if run.current else ():
        if run.current and (sums := output.sums.answers) and sums.examples:
            title, wrong, *sides = _TITLES[sums.kind]
            columns: list[Column | str] = ["Sample", figure(wrong), *sides, "Transcript"]
            sections += table(title, columns, [_row(run.current, sums.kind, each) for each in sums.examples])
    return sections


def _row(current: Measurement, kind: str, example: Example) -> list[str]:
    def sample(key: str) -> str:
        text = current.sample_names.get(key)
        return name(clip(text, _LONGEST_NAME)) if text else "batch {}, sample {}".format(*key.split(":"))

    def unshared(answers: Sequence[Answer]) -> str:
        own = [
            sample(k.sample) if k.sample else f"{name(k.text)} at {k.score:.0%}"
            for k in answers
            if not k.is_shared
        ]
        shown, rest = own[: _MOST_LISTED[kind]], own[_MOST_LISTED[kind] :]
        return (", ".join(shown) or "none") + f" and {len(rest)} more" * bool(rest)

    return [
        sample(f"{example.batch}:{example.index}"),
        f"{example.wrong:,} of {example.total:,}",
        *map(_text if kind == "text" else unshared, (example.reference, example.candidate)),
        _text([Answer(text=example.label, is_shared=False)]) if example.label else "",
    ]


def _text(runs: Sequence[Answer]) -> str:
    """A long one is shown from shortly before its first difference."""
    text = " ".join("".join(run.text for run in runs).split())
    shared = runs[0].text.split() if runs and runs[0].is_shared else []
    if len(text) > _LONGEST_TEXT and len(shared) > _WORDS_BEFORE:
        text = "…" + text[len(" ".join(shared[:-_WORDS_BEFORE])) :]
    return code_span(visible(clip(text, _LONGEST_TEXT))) if text else "nothing"
