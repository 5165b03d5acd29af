name: nsreport
description: Gate a pull request on its quantized PyTorch model, and keep one comment on it
branding:
  icon: bar-chart-2
  color: orange

inputs:
  baseline:
    description: The model taken as the truth, such as models.py:float_model
  candidate:
    description: The quantized model
  shipped:
    description: What really ships, such as model.pte. Its outputs are gated, and the candidate gives the layers
  inputs:
    description: The batches that both models run on
  prepare:
    description: A shell command that writes the model's files. It runs for each commit, without the token
  reference:
    description: With it, the candidate is judged against the baseline, not against the base commit
  logits:
    description: "`true` if the first output is logits"
  backends:
    description: Quantized engines, separated by spaces, commas or lines
  min-sqnr:
    description: Fail under this SQNR, in dB
  min-agreement:
    description: Fail if a smaller share of the answers agree with the reference's, from 0 to 1
  max-answer-loss:
    description: Fail if agreement or accuracy falls by more than this, beyond chance
  max-drop:
    description: Fail if the SQNR drops by more than this, in dB
  max-kl:
    description: Fail if the mean KL of the logits is above this, in nats
  max-growth:
    description: Fail if the weights take more than this many percent more bytes than the previous model's
  context:
    description: The most tokens in a sample. A language model's longer text is cut into samples
  generate:
    description: Show both models' next so many greedy tokens after the first prompts
  explain:
    description: "`true` to measure the layers even if the run passes. The default outside pull requests"
  latency:
    description: "`true` to time plain calls of both models. It never gates"
  gguf-cache:
    description: The type of llama.cpp's cache, such as `f16` or `q8_0`
  gguf-weights-only:
    description: "`true` to judge a GGUF file's weights in PyTorch, without llama.cpp"
  recipes:
    description: Other ways to quantize the model, one NAME=SPEC on each line
  read:
    description: What outputs hold, one NAME=ROLE on each line
  metric:
    description: Your own metrics, one spec on each line
  max-metric-loss:
    description: Fail if a metric, or without one the accuracy, is more than this worse than the reference's
  max-metric-drop:
    description: Fail if a metric is more than this worse than the previous model's
  min-metric:
    description: Fail if a metric is below this
  name:
    description: The report's name. Each name has a comment and an artifact of its own
  model:
    description: Which of the configuration's [models.NAME] to build, one on each line. All by default
  config:
    description: The configuration file, if not nsreport.toml or pyproject.toml
  working-directory:
    description: The folder that the configuration and the specs are relative to
    default: .
  base-ref:
    description: A commit, branch or tag to judge against, in place of the event's base
  previous:
    description: A stored report.json to judge against, in place of building the base
  anchor:
    description: An older tag, branch, commit or stored report.json to judge against as well
  max-drift:
    description: Fail if the SQNR has dropped by more than this since the anchor, in dB
  accept-label:
    description: The label that accepts a drop
    default: accept-drop
  comment:
    description: When to comment, `always`, `on-change` or `never`
    default: always
  comment-author:
    description: The login that `token` comments as. Needed only for a GitHub App's token
  mode:
    description: "`build` measures, `merge` joins a matrix's shards, `comment` posts a fork's report"
    default: build
  shard:
    description: I/N. Measures that part of the batches, and leaves the verdict and the comment to `merge`
  python:
    description: The job's Python
    default: python
  token:
    description: Fetches the base and writes the comment. The step that runs the model never gets it
    default: ${{ github.token }}

outputs:
  verdict:
    description: pass, warn, fail or error
    value: ${{ steps.summarize.outputs.verdict }}
  sqnr:
    description: The lowest gated figure in dB; empty if any could not be measured
    value: ${{ steps.summarize.outputs.sqnr }}
  drop:
    description: The largest drop in dB; empty without a previous model
    value: ${{ steps.summarize.outputs.drop }}
  report-folder:
    description: The folder that holds report.json, report.md, comment.md and report.html, or a folder of them for each model
    value: ${{ steps.prepare.outputs.report-folder }}
  comment-url:
    description: The comment's address; empty if there is none
    value: ${{ steps.comment.outputs.url }}

# `python -I` keeps the checkout's files from being imported in place of ours.
runs:
  using: composite
  steps:
    - name: Install nsreport
      id: install
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        GITHUB_TOKEN: ""
        GH_TOKEN: ""
      run: '"$PYTHON" "$GITHUB_ACTION_PATH/nsreport/github/install.py"'

    - name: Find and fetch the base
      id: prepare
      if: ${{ !cancelled() && steps.install.outcome == 'success' }}
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        GITHUB_TOKEN: ${{ inputs.token }}
        # These include the token, so only this step may get them.
        NSREPORT_INPUTS: ${{ toJSON(inputs) }}
      run: '"$PYTHON" -I -m nsreport.github prepare'

    # From here on a failure becomes an error report, so that no earlier comment stays green.
    - name: Download the reports
      if: ${{ !cancelled() && steps.prepare.outputs.download != '' }}
      continue-on-error: true
      uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
      with:
        pattern: ${{ steps.prepare.outputs.download }}
        path: ${{ steps.prepare.outputs.download-folder }}
        run-id: ${{ inputs.mode == 'comment' && github.event.workflow_run.id || github.run_id }}
        github-token: ${{ inputs.mode == 'comment' && inputs.token || '' }}

    - name: Make the report
      if: ${{ !cancelled() && steps.prepare.outcome == 'success' }}
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        NSREPORT_PLAN: ${{ steps.prepare.outputs.plan }}
        GITHUB_TOKEN: ""
        GH_TOKEN: ""
      run: exec "$PYTHON" -I -m nsreport.github report

    - name: Upload the report
      id: upload
      if: ${{ !cancelled() && steps.prepare.outcome == 'success' && inputs.mode != 'comment' }}
      continue-on-error: true
      uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
      with:
        name: ${{ steps.prepare.outputs.artifact }}
        path: ${{ steps.prepare.outputs.report-folder }}
        overwrite: true

    # The user's templates are code too, so they are rendered here, without the token.
    - name: Write the summary and the annotations
      id: summarize
      if: ${{ always() && steps.prepare.outcome == 'success' }}
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        NSREPORT_PLAN: ${{ steps.prepare.outputs.plan }}
        NSREPORT_ARTIFACT_URL: ${{ steps.upload.outputs.artifact-url }}
        GITHUB_TOKEN: ""
        GH_TOKEN: ""
      run: '"$PYTHON" -I -m nsreport.github summarize'

    - name: Comment
      id: comment
      if: ${{ always() && steps.summarize.outputs.comment != '' }}
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        NSREPORT_PLAN: ${{ steps.prepare.outputs.plan }}
        NSREPORT_COMMENT: ${{ steps.summarize.outputs.comment }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: '"$PYTHON" -I -m nsreport.github comment'

    - name: Gate
      if: ${{ always() }}
      shell: bash
      env:
        EXIT_CODE: ${{ steps.summarize.outputs.exit-code }}
      run: exit "${EXIT_CODE:-2}"
