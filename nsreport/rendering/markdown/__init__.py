"""comment.md, report.md and the advice."""
