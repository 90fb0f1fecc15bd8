# Tries the newest jaxlib and plugins. A failure means that the pin cannot move as things stand.
name: Newest release

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install -e .
      - name: Try to move the pin
        shell: bash
        run: python scripts/move_pin.py | tee report.txt
      - if: always()
        run: |
          sed 's/^/    /' report.txt >> "$GITHUB_STEP_SUMMARY"
          git diff > move-pin.patch
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: move-pin
          path: move-pin.patch
