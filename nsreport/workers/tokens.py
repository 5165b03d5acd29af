"""Keeps GitHub's tokens from the user's code."""

from collections.abc import Mapping

_WITHHELD_PREFIXES = ("ACTIONS_", "INPUT_", "NSREPORT_INPUTS", "NSREPORT_PLAN")
_WITHHELD = {
    *("GITHUB_TOKEN", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"),
    # Through these files, code could change the later step that holds the token.
    *("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"),
}


def without_tokens(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        k: v for k, v in environment.items() if k not in _WITHHELD and not k.startswith(_WITHHELD_PREFIXES)
    }
