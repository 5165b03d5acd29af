"""Compiled programs, which can only be run plain: ExecuTorch's and AOTInductor's."""
