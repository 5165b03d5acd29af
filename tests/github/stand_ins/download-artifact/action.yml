name: download-artifact
description: Stands in for actions/download-artifact. Without a token it sees only this run
inputs:
  pattern:
    description: Of the artifacts' names
  path:
    description: Gets a folder for each
  run-id:
    description: The run
  github-token:
    description: Needed for another run
runs:
  using: composite
  steps:
    - shell: bash
      env:
        PATTERN: ${{ inputs.pattern }}
        FOLDER: ${{ inputs.path }}
        RUN: ${{ inputs.github-token != '' && inputs.run-id || github.run_id }}
      run: |
        mkdir -p "$FOLDER"
        find "$ARTIFACTS/$RUN" -mindepth 1 -maxdepth 1 -name "$PATTERN" -exec cp -r {} "$FOLDER" \;
