# Starts a Zeroshot run from GitLab CI, version 16.1 or later. Add this to your .gitlab-ci.yml.
# docs/integrations.md#ci describes the trust rule and the variables that it needs.
variables:
  TASK:
    description: What to change
    value: ""

zeroshot:
  image: python:3-bookworm
  timeout: 6h
  # The job signs in with an id token, so it needs no secret. The audience must be the target's
  # public origin, so write ZEROSHOT_TARGET without a final `/`.
  id_tokens:
    ZEROSHOT_ID_TOKEN:
      aud: $ZEROSHOT_TARGET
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
