name: upload-artifact
description: Stands in for actions/upload-artifact. Two jobs of a run cannot share a name
inputs:
  name:
    description: The artifact
  path:
    description: A folder
  overwrite:
    description: Ignored
outputs:
  artifact-url:
    description: Where it can be downloaded
    value: ${{ steps.copy.outputs.url }}
runs:
  using: composite
  steps:
    - id: copy
      shell: bash
      env:
        NAME: ${{ inputs.name }}
        FOLDER: ${{ inputs.path }}
      run: |
        [[ "$NAME" != *[\":\<\>\|*?/\\]* ]]
        mkdir -p "$ARTIFACTS/$GITHUB_RUN_ID"
        mkdir "$ARTIFACTS/$GITHUB_RUN_ID/$NAME"
        cp -r "$FOLDER/." "$ARTIFACTS/$GITHUB_RUN_ID/$NAME"
        echo "url=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID/artifacts/1" >> "$GITHUB_OUTPUT"
