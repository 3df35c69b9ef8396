# Comments on each pull request with what it would change, and fails if the hub or a member would refuse it.
#
# Variables: FLEETHUB_URL, and FLEETHUB_PACKAGE, which is where pip finds fleethub, such as git+https://HOST/fleethub.
# Secrets: FLEETHUB_TOKEN, a deployer's; and SOPS_AGE_KEY, if any file is encrypted.
name: plan
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  plan:
    # A pull request from a fork gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      # The local extra fetches kustomize, helm and sops when they are needed.
      - run: pip install "fleethub[local] @ $PACKAGE"
        env:
          PACKAGE: ${{ vars.FLEETHUB_PACKAGE }}
      # Status 1 means that there are differences, and 2 an error.
      - run: fleethub plan . --server -o markdown > "$RUNNER_TEMP/plan.md" || [ $? = 1 ]
        env:
          FLEETHUB_URL: ${{ vars.FLEETHUB_URL }}
          FLEETHUB_TOKEN: ${{ secrets.FLEETHUB_TOKEN }}
          SOPS_AGE_KEY: ${{ secrets.SOPS_AGE_KEY }}
      - if: ${{ !cancelled() }}
        run: '[ ! -s "$RUNNER_TEMP/plan.md" ] || gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/plan.md"'
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
