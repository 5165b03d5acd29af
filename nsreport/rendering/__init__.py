"""Every file that is made from a report. Nothing here imports torch."""

from nsreport.rendering.folder import write_reports
from nsreport.rendering.html.page import render_html, render_index
from nsreport.rendering.markdown.documents import render_comment, render_markdown
from nsreport.rendering.markdown.models import render_comment_of_all, render_markdown_of_all
from nsreport.rendering.templating import templates_folder

__all__ = [
    "render_comment",
    "render_comment_of_all",
    "render_html",
    "render_index",
    "render_markdown",
    "render_markdown_of_all",
    "templates_folder",
    "write_reports",
]
