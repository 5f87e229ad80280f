# Add to .gitlab-ci.yml. It expects latent-probes among the requirements in requirements.txt,
# the model in checkpoint/ and probe-baseline.json as --probe-save-baseline wrote it.
bias-gate:
  image: python:3.12
  variables:
    PIP_CACHE_DIR: $CI_PROJECT_DIR/.cache/pip
    HF_HOME: $CI_PROJECT_DIR/.cache/huggingface
    LATENT_PROBES_CACHE: $CI_PROJECT_DIR/.cache/latent-probes
  cache:
    key: probes
    paths: [.cache]
    when: always
  script:
    - pip install -r requirements.txt --extra-index-url https://download.pytorch.org/whl/cpu
    - >-
      latent-probes run --probe-model model=./checkpoint --probe-baseline probe-baseline.json
      --probe-cache-limit 1GB --junitxml probe-report/junit.xml -o junit_family=xunit1
  artifacts:
    when: always
    paths: [probe-report]
    reports:
      junit: probe-report/junit.xml
