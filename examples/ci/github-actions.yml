# Copy to .github/workflows/bias.yml. It expects latent-probes among the requirements in requirements.txt,
# the model in checkpoint/ and probe-baseline.json as --probe-save-baseline wrote it.
name: Bias gate

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  probes:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install -r requirements.txt --extra-index-url https://download.pytorch.org/whl/cpu

      # Entries are keyed on content, so an older cache is always safe to restore.
      - uses: actions/cache/restore@v4
        id: cache
        with:
          path: |
            ~/.cache/huggingface
            ~/.cache/latent-probes
          key: probes-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: probes-

      # The matrix is appended to the job's summary.
      - run: >-
          latent-probes run --probe-model model=./checkpoint --probe-baseline probe-baseline.json
          --probe-cache-limit 1GB --junitxml probe-report/junit.xml -o junit_family=xunit1

      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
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
