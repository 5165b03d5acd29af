"""The job that measures another commit: in its checkout, cut off from the head's code, and audited."""

from dataclasses import dataclass
from pathlib import Path

from nsreport.history.checkout.audit import Audit
from nsreport.history.checkout.isolation import isolate
from nsreport.history.checkout.tree import Checkout
from nsreport.history.result import BaseResult
from nsreport.report.schema import Measured
from nsreport.workers.job import Job, Place, Work


@dataclass(frozen=True)
class MeasureBase(Job[BaseResult]):
    checkout: Checkout
    head: Measured
    head_backend: str
    results_folder: Path

    def place(self) -> Place:
        checkout = self.checkout
        folders = checkout.working_folder, checkout.folder
        return Place(f"{checkout.role} commit", *folders, checkout.environment, checkout.search_folder)

    def load(self) -> Work[BaseResult]:
        audit = Audit(self.checkout)
        isolate(self.checkout)
        from nsreport.history.in_worker import measure_base

        return lambda loader: measure_base(loader, audit, self.head, self.head_backend, self.results_folder)
