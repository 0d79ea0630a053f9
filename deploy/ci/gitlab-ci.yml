# Goes in .gitlab-ci.yml. See docs/ci.md for the key, and for the variables that it needs.
variables:
  TASK:
    description: What to change
    value: ""

zeroshot:
  image: python:3-bookworm
  timeout: 6h
  rules:
    - if: $CI_PIPELINE_SOURCE == "web" && $TASK
  script:
    - |
      work=$(mktemp -d)
      curl --fail --silent --show-error --location --output "$work/zeroshot" "$ZEROSHOT_DOWNLOAD"
      chmod +x "$work/zeroshot"
      if [ -n "$ZEROSHOT_CERTIFICATE" ]; then
        export SSL_CERT_FILE="$work/target.pem"
        echo "$ZEROSHOT_CERTIFICATE" > "$SSL_CERT_FILE"
      fi
      python3 -c 'import json, os; print(json.dumps({"task": os.environ["TASK"]}))' > "$work/input.json"

      # A job that is retried keeps its pipeline and commit, and so finds the same run.
      "$work/zeroshot" run --text --profile review --input "$work/input.json" \
          --title "$CI_PROJECT_PATH, pipeline $CI_PIPELINE_ID" \
          --submission-key "gitlab-$CI_PIPELINE_ID-$CI_JOB_NAME_SLUG"
