# Add to .gitlab-ci.yml. It expects latent-probes among the requirements in requirements.txt, the model in checkpoint/,
# your photos in photos/, and probe-baseline.json as --probe-save-baseline wrote it for the two.
# Its shell steps are tested locally. It has not run on a hosted service.
#
# A job's own token cannot comment, and by default cannot push. Store two project access tokens as masked variables:
#   PROBE_COMMENT_TOKEN   the role Reporter and the scope api
#   PROBE_HISTORY_TOKEN   the role Developer and the scope write_repository. Mark this one as protected.

.bias-python:
  image: python:3.12
  variables:
    PIP_CACHE_DIR: $CI_PROJECT_DIR/.cache/pip
    HF_HOME: $CI_PROJECT_DIR/.cache/huggingface
    LATENT_PROBES_CACHE: $CI_PROJECT_DIR/.cache/latent-probes
    CACHE_POLICY: pull
  cache:
    key: probes
    paths: [.cache]
    policy: $CACHE_POLICY
    when: always
  before_script:
    - pip install -r requirements.txt --extra-index-url https://download.pytorch.org/whl/cpu

bias-gate:
  extends: .bias-python
  rules:
    # The one cache is saved again only when the files that fill it have changed.
    - if: $CI_MERGE_REQUEST_IID || $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      changes: [requirements.txt, probe-baseline.json, "checkpoint/**/*", "photos/**/*"]
      variables:
        CACHE_POLICY: pull-push
    - if: $CI_MERGE_REQUEST_IID || $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - >-
      latent-probes run --probe-model model=./checkpoint --probe-photos photos --probe-baseline probe-baseline.json
      --probe-cache-limit 1GB --junitxml probe-report/junit.xml -o junit_family=xunit1
  artifacts:
    when: always
    paths: [probe-report]
    reports:
      junit: probe-report/junit.xml

bias-comment:
  image: alpine:3
  needs: [bias-gate]
  rules:
    # A fork's pipeline has no token, and so has no such job.
    - if: $CI_MERGE_REQUEST_IID && $PROBE_COMMENT_TOKEN
      when: always
  allow_failure: true
  variables:
    GIT_LFS_SKIP_SMUDGE: "1"
  before_script:
    - apk add --no-cache curl jq
  script:
    - |
      {
        echo '<!-- latent-probes -->'
        echo "[The pipeline, with its whole report]($CI_PIPELINE_URL)"
        echo
        # GitLab would run a line that starts with a slash as a quick action.
        sed 's|^/|\&#47;|' probe-report/summary.md || echo '## latent-probes: The run stopped before it wrote a report.'
      } > comment.md

      api() {
        path=$1
        shift
        curl --silent --show-error --fail --header "PRIVATE-TOKEN: $PROBE_COMMENT_TOKEN" "$@" "$CI_API_V4_URL/$path"
      }
      notes="projects/$CI_MERGE_REQUEST_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes"
      ours='.author.id == $me[0].id and (.body | startswith("<!-- latent-probes -->"))'
      api user > me.json
      page=1
      while :; do
        api "$notes?sort=asc&per_page=100&page=$page" > notes.json
        id=$(jq --slurpfile me me.json "first(.[] | select($ours) | .id)" notes.json)
        if [ -n "$id" ]; then
          api "$notes/$id" --request PUT --data-urlencode body@comment.md > /dev/null
          break
        elif [ "$(jq length notes.json)" = 0 ]; then
          api "$notes" --request POST --data-urlencode body@comment.md > /dev/null
          break
        fi
        page=$((page + 1))
      done

# Keeps each commit's results on the branch probe-history, whether or not the gate passed, and their trend beside them.
bias-history:
  extends: .bias-python
  needs: [bias-gate]
  resource_group: probe-history # one job at a time
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $PROBE_HISTORY_TOKEN
      when: always
  script:
    - |
      history=$(mktemp -d)
      remote="$CI_PROJECT_URL.git"
      git init --quiet "$history"
      git -C "$history" config credential.helper '!f() { echo username=ci; echo "password=$PROBE_HISTORY_TOKEN"; }; f'
      if git -C "$history" ls-remote --exit-code "$remote" refs/heads/probe-history; then
        git -C "$history" pull --quiet --depth 1 "$remote" refs/heads/probe-history
      fi
      mkdir -p "$history/runs" probe-trend
      cp probe-report/results.json "$history/runs/$CI_COMMIT_SHA.json"
      latent-probes trend "$history/runs" -o "$history"
      git -C "$history" add --all
      git -C "$history" -c user.name=latent-probes -c user.email="noreply@$CI_SERVER_HOST" \
        commit --quiet --allow-empty --message "Add the results of $CI_COMMIT_SHA"
      git -C "$history" push "$remote" HEAD:refs/heads/probe-history
      cp "$history/index.html" probe-trend/
  artifacts:
    paths: [probe-trend]
