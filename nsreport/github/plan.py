"""The Action's inputs, turned into a plan before any of the user's code runs."""

import hashlib
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeVar, get_args

from pydantic import BaseModel

from nsreport.config.file import find_config, load_options
from nsreport.config.options import Options
from nsreport.errors import ConfigError, NsreportError, describe_failure, did_you_mean
from nsreport.github.api import GitHubError
from nsreport.github.base import Checkout, find_base
from nsreport.github.commands import Annotation, annotate
from nsreport.github.event import Event, has_label
from nsreport.github.sticky import When
from nsreport.github.workflow_gate import changed_gate_inputs
from nsreport.report.schema import SettingChange

Mode = Literal["build", "merge", "comment"]
Choice = TypeVar("Choice", bound=str)
_PLAIN_FLAGS = ("config", "reference", "baseline", "candidate", "inputs", "min-sqnr", "max-drop", "shard")
_DEFAULT_NAME = "nsreport"


class Plan(BaseModel):
    """Later steps get it as a step's output, which the user's code cannot edit. It holds no token."""

    mode: Mode = "build"
    name: str = _DEFAULT_NAME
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
    gate_changes: list[SettingChange] = []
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
        return f"{self._whole_artifact}.part.{_slug(' '.join(self.backends))}.{_slug(self.shard)}"

    @property
    def artifacts_to_download(self) -> str:
        patterns = {"build": "", "merge": f"{self._whole_artifact}.part.*", "comment": self._whole_artifact}
        return patterns[self.mode]

    @property
    def _whole_artifact(self) -> str:
        return self.name if self.name == _DEFAULT_NAME else f"nsreport-{_slug(self.name)}"


def _slug(text: str) -> str:
    """Distinct for distinct texts, legal in an artifact's name, and free of dots and wildcards."""
    plain = re.sub(r"[^a-z0-9_-]", "-", text.lower())[:60]
    return plain if plain == text else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def read_inputs(environment: Mapping[str, str]) -> dict[str, str]:
    """By their names in action.yml, which passes them as NSREPORT_INPUT_*. Empty ones are left out."""
    prefix = "NSREPORT_INPUT_"
    given = {
        key.removeprefix(prefix): text.strip() for key, text in environment.items() if key.startswith(prefix)
    }
    return {key.lower().replace("_", "-"): text for key, text in given.items() if text}


def make_plan(inputs: Mapping[str, str], event: Event, workspace: Path, temporary: Path) -> Plan:
    folder = Path(os.path.normpath(workspace / inputs.get("working-directory", ".")))
    subproject = Path(os.path.relpath(folder, workspace)).as_posix()
    config = folder / inputs["config"] if "config" in inputs else None
    default_name = _DEFAULT_NAME if subproject == "." else subproject
    plan = Plan(
        name=inputs.get("name") or _configured_name(config, folder) or default_name,
        folder=folder,
        subproject=subproject,
        scratch=Path(tempfile.mkdtemp(prefix="nsreport-", dir=temporary)),
        author=inputs.get("comment-author", ""),
        backends=inputs.get("backends", "").replace(",", " ").split(),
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
        options = load_options(config, {}, folder)
        plan.templates = folder / options.templates if options.templates else None
        plan.flags = _flags(plan, inputs)
        plan.backends = plan.backends or list(options.backends)
        _add_base(plan, inputs, event, options)
    except Exception as error:
        plan.error = describe_failure(error)
    return plan


def _configured_name(config: Path | None, folder: Path) -> str | None:
    try:
        options = load_options(config, {}, folder)
        return options.name if "name" in options.model_fields_set else None
    except NsreportError:
        return _name_in_broken_config(config, folder)


def _name_in_broken_config(config: Path | None, folder: Path) -> str | None:
    """The error has to replace the comment that this name already has."""
    try:
        path = config or find_config(folder) or folder / "pyproject.toml"
    except NsreportError:
        path = folder / "pyproject.toml"
    text = path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
    if path.name == "pyproject.toml":
        text = text.partition("[tool.nsreport]")[2].partition("\n[")[0]
    found = re.search(r"""^\s*name\s*=\s*(["'])(.+?)\1""", text, re.MULTILINE)
    return found[2] if found else None


def _choice(inputs: Mapping[str, str], key: str, known: tuple[Choice, ...]) -> Choice:
    given = inputs.get(key, known[0])
    for choice in known:
        if choice == given:
            return choice
    raise ConfigError(
        f"The input `{key}` is `{given}`; it takes {', '.join(known)}.{did_you_mean(given, known)}"
    )


def _check_event(plan: Plan, event: Event) -> None:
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


def _flags(plan: Plan, inputs: Mapping[str, str]) -> list[str]:
    flags = [f"--{key}={inputs[key]}" for key in _PLAIN_FLAGS if key in inputs]
    flags += [f"--backend={backend}" for backend in plan.backends]
    if "logits" in inputs:
        flags.append("--logits" if _choice(inputs, "logits", ("true", "false")) == "true" else "--no-logits")
    return [*flags, f"--name={plan.name}", f"--out={plan.out}"]


def _add_base(plan: Plan, inputs: Mapping[str, str], event: Event, options: Options) -> None:
    label = inputs.get("accept-label")
    try:
        if label and plan.mode == "build" and has_label(event, label):
            plan.flags.append("--accept-drop")
    except GitHubError as error:
        annotate(Annotation("warning", f"The labels could not be read, so no drop is accepted. {error}"))
    checkout = Checkout(plan.folder, event)
    # With a reference, the baseline is the previous model.
    if plan.mode == "merge" or ((options.reference or "reference" in inputs) and "base-ref" not in inputs):
        return
    if checkout.keeps_token_on_disk():
        advice = "Set `persist-credentials: false` on actions/checkout."
        annotate(
            Annotation("warning", f"The checkout keeps a token that the model's code can read. {advice}")
        )
    base = find_base(checkout, event, inputs.get("base-ref", ""))
    if base is None:
        return
    plan.flags.append(f"--base-ref={base}")
    plan.gate_changes = changed_gate_inputs(checkout, base, event.workflow_file)
    try:
        checkout.fetch_contents(base)
    except GitHubError as error:
        annotate(Annotation("warning", f"The base's LFS files or submodules could not be fetched. {error}"))
