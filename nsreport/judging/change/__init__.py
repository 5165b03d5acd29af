"""What changed between an earlier model and the current one."""
