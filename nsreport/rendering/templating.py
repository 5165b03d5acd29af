"""Finds and runs templates: the user's first, then the built-in ones."""

import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2

from nsreport.errors import ReportError


def templates_folder() -> Path:
    """A wheel carries the templates inside the package; a checkout has them beside it."""
    package = Path(__file__).parent.parent
    return package / "templates" if (package / "templates").is_dir() else package.parent / "templates"


class Templates:
    def __init__(
        self,
        filters: Mapping[str, Callable[..., Any]],
        finalize: Callable[[object], object] | None = None,
        overrides: Path | None = None,
    ) -> None:
        self._filters, self._finalize = filters, finalize
        if overrides and not Path(overrides).is_dir():
            raise ReportError(f"There is no folder `{overrides}`. Give --templates a folder of templates.")
        built_in = jinja2.FileSystemLoader(templates_folder())
        users = [jinja2.FileSystemLoader(overrides, encoding="utf-8-sig")] if overrides else []
        self._loader = jinja2.ChoiceLoader([*users, jinja2.PrefixLoader({"nsreport": built_in}), built_in])
        self._environment = jinja2.Environment(
            loader=self._loader,
            autoescape=True,
            finalize=finalize,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            optimized=False,
        )
        self._environment.filters.update(filters)

    def overridden_by(self, folder: Path | None) -> "Templates":
        """Without a folder, the templates that are already compiled."""
        return Templates(self._filters, self._finalize, folder) if folder else self

    def source(self, template: str) -> str:
        try:
            return self._loader.get_source(self._environment, template)[0]
        except (OSError, UnicodeError) as error:
            raise _broken(template, error) from None

    def render(self, template: str, **context: object) -> str:
        try:
            return self._environment.get_template(template).render(context)
        except Exception as error:  # A user's template can raise anything.
            raise _broken(template, error) from error


def _broken(template: str, error: Exception) -> ReportError:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.endswith((".j2", ".md"))
    ]
    where = f"`{Path(frames[-1].filename).name}`, line {frames[-1].lineno}" if frames else f"`{template}`"
    message = error.message if isinstance(error, jinja2.TemplateSyntaxError) else error
    return ReportError(
        f"The template {where} failed: {type(error).__name__}: {message}. "
        "Mend it, or leave out --templates. To build on a built-in template, extend `nsreport/NAME`."
    )
