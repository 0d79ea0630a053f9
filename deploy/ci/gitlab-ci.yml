# Starts a Zeroshot run from GitLab CI. Add this to your .gitlab-ci.yml.
# docs/integrations.md#ci describes the API key and the variables that it needs.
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

      # A retried job has the same pipeline id and commit, so it finds the same Zeroshot run.
      "$work/zeroshot" run --text --profile review --input "$work/input.json" \
          --title "$CI_PROJECT_PATH, pipeline $CI_PIPELINE_ID" \
          --submission-key "gitlab-$CI_PIPELINE_ID-$CI_JOB_NAME_SLUG"
