# Goes in .github/workflows/. See docs/ci.md for the key, and for the variables that it needs.
name: zeroshot
on:
  workflow_dispatch:
    inputs:
      task:
        description: What to change
        required: true
permissions:
  contents: read
jobs:
  change:
    runs-on: ubuntu-latest
    env:
      ZEROSHOT_TARGET: ${{ vars.ZEROSHOT_TARGET }}
      ZEROSHOT_DOWNLOAD: ${{ vars.ZEROSHOT_DOWNLOAD }}
      ZEROSHOT_CERTIFICATE: ${{ vars.ZEROSHOT_CERTIFICATE }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - env:
          ZEROSHOT_API_KEY: ${{ secrets.ZEROSHOT_API_KEY }}
          TASK: ${{ inputs.task }}
        run: |
          work=$(mktemp -d)
          curl --fail --silent --show-error --location --output "$work/zeroshot" "$ZEROSHOT_DOWNLOAD"
          chmod +x "$work/zeroshot"
          if [ -n "$ZEROSHOT_CERTIFICATE" ]; then
            export SSL_CERT_FILE="$work/target.pem"
            echo "$ZEROSHOT_CERTIFICATE" > "$SSL_CERT_FILE"
          fi
          python3 -c 'import json, os; print(json.dumps({"task": os.environ["TASK"]}))' > "$work/input.json"

          # What agents print must not be taken for commands to the runner.
          echo "::stop-commands::$(python3 -c 'import uuid; print(uuid.uuid4())')"
          # A job that is run again keeps its run id and commit, and so finds the same run.
          "$work/zeroshot" run --text --profile review --input "$work/input.json" \
              --title "$GITHUB_REPOSITORY, workflow run $GITHUB_RUN_ID" --revision "$GITHUB_SHA" \
              --submission-key "github-$GITHUB_RUN_ID-$GITHUB_JOB"
