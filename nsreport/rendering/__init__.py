"""Every file that is made from a report. Nothing here imports torch."""

from nsreport.rendering.folder import write_reports
from nsreport.rendering.html.page import render_html
from nsreport.rendering.markdown.documents import render_comment, render_markdown
from nsreport.rendering.templating import templates_folder

__all__ = ["render_comment", "render_html", "render_markdown", "templates_folder", "write_reports"]
