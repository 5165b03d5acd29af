name: setup-python
description: Stands in for actions/setup-python. Only the jobs that measure get a Python with torch
inputs:
  python-version:
    description: Ignored
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        case "$GITHUB_JOB" in
          merge | comment) echo "$PYTHON_WITHOUT_TORCH" ;;
          *) echo "$PYTHON_WITH_TORCH" ;;
        esac >> "$GITHUB_PATH"
