# Starts a Zeroshot run from GitHub Actions. Copy this file to .github/workflows/.
# docs/integrations.md#ci describes the trust rule and the variables that it needs.
name: zeroshot
on:
  workflow_dispatch:
    inputs:
      task:
        description: What to change
        required: true
permissions:
  contents: read
  # The job signs in with an id token, so it needs no secret. GitHub gives no token to a
  # `pull_request` job from a fork, and the CLI then says so.
  id-token: write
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
          TASK: ${{ inputs.task }}
        run: |
          work=$(mktemp -d)
          curl --fail --silent --show-error --location --output "$work/zeroshot" "$ZEROSHOT_DOWNLOAD"
          chmod +x "$work/zeroshot"
          if [ -n "$ZEROSHOT_CERTIFICATE" ]; then
            # The id token comes from GitHub, so the system's authorities must stay trusted.
            authorities=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}
            export SSL_CERT_FILE="$work/authorities.pem"
            { cat "$authorities"; echo "$ZEROSHOT_CERTIFICATE"; } > "$SSL_CERT_FILE"
          fi
          python3 -c 'import json, os; print(json.dumps({"task": os.environ["TASK"]}))' > "$work/input.json"

          # Stop the Actions runner from treating the agents' output as workflow commands.
          echo "::stop-commands::$(python3 -c 'import uuid; print(uuid.uuid4())')"
          # A re-run job has the same workflow run id and commit, so it finds the same Zeroshot run.
          "$work/zeroshot" run --text --profile review --input "$work/input.json" \
              --title "$GITHUB_REPOSITORY, workflow run $GITHUB_RUN_ID" --revision "$GITHUB_SHA" \
              --submission-key "github-$GITHUB_RUN_ID-$GITHUB_JOB"
