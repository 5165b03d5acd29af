"""The files that `nsreport init` writes, and what a workflow's text says."""
