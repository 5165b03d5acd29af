name: checkout
description: Stands in for actions/checkout, at depth 1 and keeping no credentials
inputs:
  persist-credentials:
    description: Must be false
runs:
  using: composite
  steps:
    - shell: bash
      env:
        PERSIST: ${{ inputs.persist-credentials }}
        TOKEN: ${{ github.token }}
      run: |
        test "$PERSIST" = false
        git init --quiet .
        git remote add origin "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
        header="AUTHORIZATION: basic $(printf 'x-access-token:%s' "$TOKEN" | base64 -w0)"
        git -c "http.extraheader=$header" fetch --quiet --depth=1 origin "$GITHUB_REF"
        git checkout --quiet --detach FETCH_HEAD
