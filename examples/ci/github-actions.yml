# Copy to .github/workflows/bias.yml. It expects latent-probes among the requirements in requirements.txt, the model in
# checkpoint/, your photos in photos/, and probe-baseline.json as --probe-save-baseline wrote it for the two.
# Its shell steps are tested locally. It has not run on a hosted service.
name: Bias gate

on:
  pull_request:
  push:
    branches: [main]

permissions: {}

# A new push to a pull request stops the last one's run, whose comment would be out of date. Each push to main runs.
concurrency:
  group: bias-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  probes:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - name: Install
        run: pip install -r requirements.txt --extra-index-url https://download.pytorch.org/whl/cpu

      # Entries are keyed on content, so an older cache is always safe to restore.
      - uses: actions/cache/restore@v4
        id: cache
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/latent-probes
          key: probes-${{ hashFiles('requirements.txt', 'probe-baseline.json', 'checkpoint/**', 'photos/**') }}
          restore-keys: probes-

      # The summary is appended to the job's own.
      - name: Run the gate
        run: >-
          latent-probes run --probe-model model=./checkpoint --probe-photos photos --probe-baseline probe-baseline.json
          --probe-cache-limit 1GB --junitxml probe-report/junit.xml -o junit_family=xunit1

      # Only main saves a cache, and only when the files in its key have changed. Pull requests restore that one.
      - uses: actions/cache/save@v4
        if: >-
          !cancelled() && github.event_name == 'push' && steps.cache.outputs.cache-hit != 'true'
          && hashFiles('probe-report/results.json') != ''
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/latent-probes
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: bias-report
          path: probe-report
          overwrite: true

  # A job of its own, so that the pull request's code never runs with a token that can write.
  comment:
    needs: probes
    if: ${{ !cancelled() && github.event_name == 'pull_request' }}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        continue-on-error: true # without a report, the comment says so
        with:
          name: bias-report
          path: probe-report
      - name: Update the comment
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          {
            echo '<!-- latent-probes -->'
            echo "[The run, with its whole report]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID)"
            echo
            # A comment holds at most 65,536 characters.
            awk '(size += length($0) + 1) > 60000 { print "\nThe rest is in the report."; exit } 1' \
              probe-report/summary.md || echo '## latent-probes: The run stopped before it wrote a report.'
          } > comment.md

          update_comment() {
            issues="repos/$GITHUB_REPOSITORY/issues"
            ours='.user.login == "github-actions[bot]" and (.body | startswith("<!-- latent-probes -->"))'
            ids=$(gh api --paginate "$issues/$NUMBER/comments" --jq ".[] | select($ours) | .id") || return
            if [ -n "$ids" ]; then
              gh api --silent --method PATCH "$issues/comments/${ids%%$'\n'*}" --field body=@comment.md
            else
              gh api --silent --method POST "$issues/$NUMBER/comments" --field body=@comment.md
            fi
          }
          update_comment || echo "::warning::Could not comment. A fork's token is read-only. See the run's summary."

  # Keeps each commit's results on the branch probe-history, whether or not the gate passed, and their trend beside them.
  history:
    needs: probes
    if: ${{ !cancelled() && github.event_name == 'push' && github.ref == 'refs/heads/main' }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: bias-report
          path: probe-report
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - name: Install
        run: pip install -r requirements.txt --extra-index-url https://download.pytorch.org/whl/cpu
      - name: Publish the history
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh auth setup-git
          remote="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git"
          # If another run pushes first, the push is refused, and this starts again from what that one pushed.
          for attempt in 1 2 3 4 5; do
            history="$RUNNER_TEMP/probe-history-$attempt"
            git init --quiet "$history"
            if git ls-remote --exit-code "$remote" refs/heads/probe-history; then
              git -C "$history" pull --quiet --depth 1 "$remote" refs/heads/probe-history
            fi
            mkdir -p "$history/runs"
            cp probe-report/results.json "$history/runs/$GITHUB_SHA.json"
            latent-probes trend "$history/runs" -o "$history"
            git -C "$history" add --all
            git -C "$history" -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
              commit --quiet --allow-empty --message "Add the results of $GITHUB_SHA"
            if git -C "$history" push "$remote" HEAD:refs/heads/probe-history; then
              mkdir -p probe-trend
              cp "$history/index.html" probe-trend/
              exit 0
            fi
          done
          exit 1
      - uses: actions/upload-artifact@v4
        with:
          name: bias-trend
          path: probe-trend
          overwrite: true
