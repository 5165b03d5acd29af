"""A stored report, as the previous model or as the anchor."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from nsreport.config.options import Options
from nsreport.config.stored import report_path
from nsreport.errors import ReportError
from nsreport.history.configurations import changed_options
from nsreport.report.file import read_report
from nsreport.report.report_set import model_of
from nsreport.report.schema import Base, Inputs, MeasuredRun, Report, Run
from nsreport.wording import counted, listed

# They decide what an output's figure is a figure of.
_READING_KEYS = ("logits", "outputs", "read", "mask")


@dataclass(frozen=True)
class StoredReport:
    flag: str
    base: Base
    report: Report | None
    """None where a folder of several models' reports lacks this model."""

    def runs_for(self, heads: Sequence[MeasuredRun], inputs: Inputs, options: Options) -> list[Run | None]:
        """The stored run of each backend. Raises ReportError if the two cannot be compared."""
        if self.report is None:
            return [None] * len(heads)
        self._check_inputs(self.report.inputs, inputs)
        runs = {run.backend: run for run in self.report.runs if run.current}
        if len(runs) == 1 and not options.backends:
            # torch chose both engines, so another one comes with another machine.
            return list(runs.values())
        if absent := [head.backend for head in heads if head.backend not in runs and head.current]:
            raise ReportError(
                f"{self._subject} was measured on {listed(list(runs))}, and this run asks for "
                f"{listed(absent)}. Give both runs the same `--backend`."
            )
        return [runs.get(head.backend) for head in heads]

    @property
    def _subject(self) -> str:
        return f"The report of `{self.flag} {self.base.ref}`"

    def _check_inputs(self, stored: Inputs, current: Inputs) -> None:
        if stored.sha256 != current.sha256:
            then, now = (
                f"{counted(each.samples, 'sample')} in {counted(each.batches, 'batch')}"
                f" (SHA-256 {each.sha256[:12] or 'unknown'})"
                for each in (stored, current)
            )
            raise ReportError(
                f"{self._subject} was measured on other inputs: {then}, and now {now}. Use the same "
                "inputs, `--max-samples`, `--batch-size` and `--seed`, or store a new report."
            )


def read_stored(flag: str, given: str, options: Options) -> StoredReport:
    path = report_path(given, options)
    if options.model and not path.exists() and path != report_path(given, Options()):
        missing = f"`{given}` has no report of the model `{options.model[0]}`."
        return StoredReport(flag, Base(ref=given, is_stored=True, missing=missing), None)
    report = read_report(path)
    if options.model and model_of(report) not in ("", options.model[0]):
        raise ReportError(
            f"`{path}` is of the model `{model_of(report)}`. Give `{flag}` the folder of all models."
        )
    stored = Options.model_validate(
        {k: report.options[k] for k in (*_READING_KEYS, "shard") if k in report.options}
    )
    if stored.is_partial:
        raise ReportError(f"`{path}` is one shard of a run. Give `{flag}` the report of `nsreport merge`.")
    if not any(run.current for run in report.runs):
        raise ReportError(f"`{path}` holds no figures, since its run failed. Give `{flag}` another report.")
    base = Base(
        ref=given,
        commit=report.commit or "",
        is_stored=True,
        sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
        gate_changes=changed_options(stored, options, _READING_KEYS),
    )
    return StoredReport(flag, base, report)
