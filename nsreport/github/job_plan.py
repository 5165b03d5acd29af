"""The Action's inputs, turned into a plan before any of the user's code runs."""

import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar, get_args

from pydantic import BaseModel

from nsreport.config.file import load_configuration
from nsreport.config.options import ROWS, Mark, Options, marked
from nsreport.config.salvage import salvage
from nsreport.config.stored import names_a_report
from nsreport.config.values import items_in
from nsreport.errors import ConfigError, describe_failure, did_you_mean
from nsreport.github.api import GitHubError
from nsreport.github.commands import warn
from nsreport.github.event import Event, has_label
from nsreport.github.names import DEFAULT_NAME, artifact_slug, report_name
from nsreport.github.repository.commits import JobRepository, find_base
from nsreport.github.repository.history import BaseGate, changed_gate_files, fetch_anchor
from nsreport.github.showing.sticky import When
from nsreport.github.workflow.file import lacks_merging_step
from nsreport.github.workflow.gate import changed_gate_inputs
from nsreport.report.schema import SettingChange

Mode = Literal["build", "merge", "comment"]
Choice = TypeVar("Choice", bound=str)
# The plan settles these itself.
_PLANNED = ("name", "model", "base_ref", "backends")


class JobPlan(BaseModel):
    """Later steps get it as a step's output, which the user's code cannot edit. It holds no token."""

    mode: Mode = "build"
    name: str = DEFAULT_NAME
    folder: Path
    subproject: str = "."
    """`folder`, relative to the workspace."""
    scratch: Path
    when: When = "always"
    author: str = ""
    flags: list[str] = []
    backends: list[str] = []
    shard: str = ""
    templates: Path | None = None
    models: list[str] = []
    """The only model of a configuration has the empty name."""
    gate_changes: list[SettingChange] = []
    """In the workflow."""
    base_gates: dict[str, BaseGate] = {}
    """For each model that a stored report or a reference judges."""
    merge_flags: list[str] = []
    chosen_models: list[str] = []
    error: str | None = None
    """Why nothing can be measured. It becomes the report, so that the comment does not stay green."""

    @property
    def out(self) -> Path:
        return self.scratch / "report"

    @property
    def downloads(self) -> Path:
        return self.scratch / "downloads"

    @property
    def comment_file(self) -> Path:
        return self.scratch / "comment.md"

    @property
    def artifact(self) -> str:
        if not self.shard:
            return self._whole_artifact
        backends = artifact_slug(" ".join([*self.chosen_models, *self.backends]))
        return f"{self._whole_artifact}.part.{backends}.{artifact_slug(self.shard)}"

    @property
    def artifacts_to_download(self) -> str:
        patterns = {"build": "", "merge": f"{self._whole_artifact}.part.*", "comment": self._whole_artifact}
        return patterns[self.mode]

    @property
    def _whole_artifact(self) -> str:
        return self.name if self.name == DEFAULT_NAME else f"nsreport-{artifact_slug(self.name)}"


def read_inputs(environment: Mapping[str, str]) -> dict[str, str]:
    """By their names in action.yml, without the token and those that are empty."""
    given = {
        key.lower(): (text or "").strip() for key, text in json.loads(environment["NSREPORT_INPUTS"]).items()
    }
    return {key: text for key, text in given.items() if text and key != "token"}


def make_plan(inputs: Mapping[str, str], event: Event, workspace: Path, temporary: Path) -> JobPlan:
    folder = Path(os.path.normpath(workspace / inputs.get("working-directory", ".")))
    subproject = (folder.relative_to(workspace) if folder.is_relative_to(workspace) else folder).as_posix()
    config = folder / inputs["config"] if "config" in inputs else None
    plan = JobPlan(
        name=_name(inputs, folder, subproject),
        chosen_models=_items(inputs, "model"),
        folder=folder,
        subproject=subproject,
        scratch=Path(tempfile.mkdtemp(prefix="nsreport-", dir=temporary)),
        author=inputs.get("comment-author", ""),
        backends=_items(inputs, "backends"),
        shard=inputs.get("shard", ""),
    )
    try:
        plan.mode = _choice(inputs, "mode", get_args(Mode))
        plan.when = _choice(inputs, "comment", get_args(When))
        _check_event(plan, event)
        if plan.mode == "comment":
            return plan
        if not folder.is_dir():
            raise ConfigError(f"`working-directory` is `{subproject}`, which the checkout does not have.")
        # A limit in the file may be for a metric in the inputs.
        given = {"metric": _items(inputs, "metric"), "model": plan.chosen_models}
        configuration = load_configuration(config, given, folder)
        options = configuration.run
        _check_shard(plan, inputs, event, any(each.is_partial for each in configuration.usable))
        plan.templates = folder / options.templates if options.templates else None
        plan.merge_flags = [f"--config={inputs['config']}"] if "config" in inputs else []
        plan.merge_flags += [f"--backend={backend}" for backend in plan.backends]
        plan.flags = _flags(plan, inputs)
        plan.backends = plan.backends or list(options.backends)
        plan.models = list(configuration.by_name)
        _add_base(plan, inputs, event, configuration.usable)
    except Exception as error:
        plan.error = describe_failure(error)
    return plan


def _name(inputs: Mapping[str, str], folder: Path, subproject: str) -> str:
    """Jobs that each build some of the models, and are not merged, need a comment each."""
    name, models = salvage("name", inputs, folder) or report_name(subproject), _items(inputs, "model")
    if not models or "name" in inputs or "shard" in inputs or inputs.get("mode") == "merge":
        return name
    return report_name("/".join(models if name == DEFAULT_NAME else [name, *models]))


def _items(inputs: Mapping[str, str], key: str) -> list[str]:
    return items_in(key, inputs.get(key, ""))


def _choice(inputs: Mapping[str, str], key: str, known: tuple[Choice, ...]) -> Choice:
    given = inputs.get(key, known[0])
    if given not in known:
        hint = did_you_mean(given, known)
        raise ConfigError(f"The input `{key}` is `{given}`; it takes {', '.join(known)}.{hint}")
    return given


def _check_event(plan: JobPlan, event: Event) -> None:
    if plan.mode != "comment" and event.name == "pull_request_target":
        raise ConfigError(
            "nsreport does not run under `pull_request_target`, where a fork's model would get the "
            "repository's secrets. Use `pull_request`, and `mode: comment` on `workflow_run` for forks."
        )
    if plan.mode == "comment" and event.payload.workflow_run is None:
        raise ConfigError(f"`mode: comment` is for the `workflow_run` event, and this is `{event.name}`.")
    if plan.mode != "build" and plan.shard:
        plan.shard = ""
        raise ConfigError(f"The input `shard` does not go with `mode: {plan.mode}`. Remove it.")


def _check_shard(plan: JobPlan, inputs: Mapping[str, str], event: Event, is_configured: bool) -> None:
    """A shard is not judged, so one that nothing merges would turn the gate off."""
    if plan.mode == "build" and is_configured and not plan.shard:
        raise ConfigError(
            "The configuration sets `shard`, so nothing would judge this run. Remove that key. "
            "In a matrix, give `shard` to the Action as an input."
        )
    if plan.shard and lacks_merging_step(JobRepository(plan.folder, event), event, inputs):
        # As a whole run's error, this one is commented.
        shard, plan.shard = plan.shard, ""
        raise ConfigError(
            f"The input `shard` is `{shard}`, but no step merges the shards, so nothing would judge this "
            "change. Remove `shard`, or add a job with `mode: merge` and the same `name` and "
            "`working-directory`: see docs/sharding.md in nsreport."
        )


def _flags(plan: JobPlan, inputs: Mapping[str, str]) -> list[str]:
    flags = [*plan.merge_flags, *(f"--model={model}" for model in plan.chosen_models)]
    for key in marked(Mark.ACTION):
        row, name = ROWS[key], key.replace("_", "-")
        if name not in inputs or key in _PLANNED:
            continue
        if row.kind is bool:
            is_on = _choice(inputs, name, ("true", "false")) == "true"
            flags.append(f"--{row.flag}" if is_on else f"--no-{row.flag}")
        else:
            texts = _items(inputs, name) if row.kind is tuple else [inputs[name]]
            flags += [f"--{row.flag}={text}" for text in texts]
    return [*flags, f"--name={plan.name}", f"--out={plan.out}"]


def _add_base(plan: JobPlan, inputs: Mapping[str, str], event: Event, models: list[Options]) -> None:
    label = inputs.get("accept-label")
    try:
        if label and plan.mode == "build" and has_label(event, label):
            plan.flags.append("--accept-drop")
    except GitHubError as error:
        warn(f"The labels could not be read, so no drop is accepted. {error}")
    repository = JobRepository(plan.folder, event)
    if repository.keeps_token_on_disk():
        advice = "Set `persist-credentials: false` on actions/checkout."
        warn(f"The checkout keeps a token that the project's code can read. {advice}")
    if plan.mode == "merge":
        return
    if event.name not in ("pull_request", "merge_group") and "explain" not in inputs:
        plan.flags.append("--explain")  # its report may be stored, to explain a later pull request
    # Unchecked, since the build says what is wrong with the inputs.
    given = {key: inputs[key] for key in ("reference", "previous", "anchor") if key in inputs}
    models = [each.model_copy(update=given) for each in models]
    for anchor in dict.fromkeys(each.anchor for each in models):
        if anchor and not names_a_report(anchor, plan.folder):
            fetch_anchor(repository, anchor)
    # With a reference, the baseline is the previous model, and the base only says what the limits were.
    needs_no_base = all(each.reference for each in models) and "base-ref" not in inputs
    base = None
    with suppress(*[GitHubError] * needs_no_base):
        base = find_base(repository, event, inputs.get("base-ref", ""))
    if base is None:
        return
    workflow = changed_gate_inputs(repository, base, event, inputs)
    plan.gate_changes, plan.flags = workflow.changes, plan.flags + workflow.flags
    if others := [each for each in models if each.previous or each.reference]:
        plan.base_gates = changed_gate_files(plan.folder, base, others, inputs.get("config"))
        if needs_no_base or (others == models and any(each.previous for each in models)):
            return
    plan.flags.append(f"--base-ref={base}")
    try:
        repository.fetch_contents(base)
    except GitHubError as error:
        warn(f"The base's LFS files or submodules could not be fetched. {error}")
