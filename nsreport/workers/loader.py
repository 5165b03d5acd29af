"""What a job has to hand inside a worker: the run's models and batches, built the same way everywhere."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

import torch

from nsreport.config.options import Options
from nsreport.errors import ConfigError, SpecError
from nsreport.inputs import spool
from nsreport.inputs.batch import Batch
from nsreport.inputs.batches import load_batches
from nsreport.inputs.identity import inputs_key
from nsreport.inputs.seeding import seed_all
from nsreport.measuring.comparison import Comparison
from nsreport.measuring.layers.allocator import peak_bytes, returning_freed_memory
from nsreport.measuring.loop import Loop
from nsreport.models import loading
from nsreport.progress import Progress
from nsreport.runtimes.runtime import Model
from nsreport.runtimes.torch.engine import current_engine
from nsreport.workers.shared_files import SharedFiles

# Beside a model of this size, what a factory frees must not stay in the heap.
_LARGE_BYTES = 2 * 10**9


class Loader:
    def __init__(self, options: Options, folder: Path, progress: Progress, asked_engine: str | None) -> None:
        self.options = options
        self.files = SharedFiles(folder)
        self.progress = progress
        self._asked_engine = asked_engine
        self.comparison: Comparison | None = None
        self._open = ExitStack()
        self._hold_threads()

    @property
    def engine(self) -> str:
        """Without `--backend`, the user's code may choose it."""
        return current_engine()

    def model(self, role: str, keep_float: Sequence[str] = ()) -> Model:
        """Builds the model of the option `reference`, `baseline`, `candidate` or `shipped`."""
        label = "shipped model" if role == "shipped" else role
        return self._build(getattr(self.options, role), label, keep_float=keep_float)

    def recipe(self, name: str) -> Model:
        return self._build(self.options.recipes[name], f"recipe {name}")

    def mix(self, recipe_of: Mapping[str, str]) -> Model:
        """The candidate, with a recipe for each layer."""
        return self._build(str(self.options.candidate), "mix", recipe_of=recipe_of)

    def reference(self) -> Model:
        """The model taken as the truth."""
        return self.model("reference" if self.options.reference else "baseline")

    def shipped(self) -> Model | None:
        return self.model("shipped") if self.options.shipped else None

    def rebuilder(self) -> Callable[[list[str]], Model] | None:
        """Builds the candidate with some layers kept in float, if its factory can."""
        if not loading.factory_takes(str(self.options.candidate), "keep_float"):
            return None
        return lambda keep_float: self.model("candidate", keep_float)

    def to_paste(self, keep_float: Sequence[str]) -> list[str]:
        """The list that takes the place of the factory's default, which every rebuild got too."""
        return list(dict.fromkeys([*loading.default_keep_float(str(self.options.candidate)), *keep_float]))

    def batches(self, model: Model) -> Sequence[Batch]:
        """The run's batches. The first worker to ask writes them to disk for all."""
        if self.files.read_inputs() is None and not self.files.take_up_inputs(
            inputs_key(self.options, model)
        ):
            self.files.write_inputs(spool.write_batches(self.own_batches(model), self.files.spool))
        batches = spool.SpooledBatches(self.files.spool)
        if self.options.shard and self.options.shard[1] > len(batches):
            raise ConfigError(
                f"`--shard` asks for {self.options.shard[1]} shards, but a shard takes whole batches and the "
                f"inputs have {len(batches)}. Use fewer shards or smaller batches."
            )
        return batches

    def loop(self, batches: Sequence[Batch], backend_config: object | None = None) -> Loop:
        return Loop(batches, self.options, self.engine, self.progress, backend_config)

    def keep_open(self, opening: AbstractContextManager[Comparison]) -> Comparison:
        """For the next job, in place of any earlier one."""
        self._open.close()
        self.comparison = self._open.enter_context(opening)
        return self.comparison

    def own_batches(self, model: Model) -> Iterator[Batch]:
        """As this worker's commit makes them."""
        self.progress("Reading the inputs", 0, 0)
        seed_all(self.options.seed)
        yield from load_batches(self.options, model)
        self._hold_threads()
        self._check_engine(str(self.options.inputs))

    def metrics(self) -> list[tuple[str | None, object]]:
        """Each goes by the name of its spec, since two objects may be of one class."""
        return [(spec.rpartition(":")[2], loading.load_object(spec)) for spec in self.options.metric]

    def backend_config(self) -> object | None:
        return loading.load_object(self.options.backend_config) if self.options.backend_config else None

    def _build(
        self,
        spec: str,
        label: str,
        keep_float: Sequence[str] = (),
        recipe_of: Mapping[str, str] | None = None,
    ) -> Model:
        self.progress(f"Building the {label}", 0, 0)
        seed_all(self.options.seed)
        with returning_freed_memory() if (peak_bytes() or 0) > _LARGE_BYTES else nullcontext():
            model: Model = loading.load_model(
                spec,
                backend=self.engine,
                keep_float=keep_float,
                recipe_of=recipe_of,
                allow_pickle=self.options.allow_pickle,
            )
            gc.collect(1)  # the factory's copies of the model
        self._hold_threads()
        self._check_engine(spec)
        return model

    def _hold_threads(self) -> None:
        if self.options.threads and torch.get_num_threads() != self.options.threads:
            torch.set_num_threads(self.options.threads)

    def _check_engine(self, spec: str) -> None:
        if self._asked_engine not in (None, self.engine):
            raise SpecError(
                f"`{spec}` sets torch's quantized engine to `{self.engine}`, but this run measures "
                f"`{self._asked_engine}`. Leave the engine alone, and give the factory a parameter `backend`."
            )
