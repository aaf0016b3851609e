name: book

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    env:
      EHRSTUDY_DATA: ${{ github.workspace }}/runs/open-data
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Keep the downloaded open data between runs
        uses: actions/cache@v6
        with:
          path: runs/open-data
          key: open-data-${{ hashFiles('data_prep/ehrprep/sources/*.py') }}
      - run: .ci/run
      - run: make book
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  # To publish, choose "GitHub Actions" as the source under Settings > Pages, and set the
  # repository variable PUBLISH_BOOK to true.
  pages:
    if: github.ref == 'refs/heads/main' && vars.PUBLISH_BOOK == 'true'
    needs: test
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
