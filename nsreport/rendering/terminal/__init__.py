"""What the commands print."""

from nsreport.rendering.terminal.progress import show_progress
from nsreport.rendering.terminal.summary import print_summary, print_summary_of_all

__all__ = ["print_summary", "print_summary_of_all", "show_progress"]
