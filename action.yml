name: pgweir check
description: Check that replicas, pools, poolers and PostgreSQL's limits fit together.
branding:
  icon: database
  color: blue

inputs:
  paths:
    description: Folders, scenarios or configuration files, one on each line.
    default: .
  environment:
    description: Check only this one of the alternatives, such as prod.
    default: ""
  base:
    description: Show what has changed in each budget since this revision. Empty switches that off.
    default: ${{ github.event.pull_request.base.sha }}
  sarif:
    description: Also write the findings to this file, for code scanning.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.14"
        update-environment: false

    - name: Install pgweir
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PGWEIR_UNCOMPILED: "1" # A check runs none of the compiled code.
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/pgweir"
        "$RUNNER_TEMP/pgweir/bin/pip" install --quiet "$GITHUB_ACTION_PATH"

    - name: Check
      shell: bash
      # Inputs pass through the environment, so that the shell never reads them as code.
      env:
        PATHS: ${{ inputs.paths }}
        ENVIRONMENT: ${{ inputs.environment }}
        BASE: ${{ inputs.base }}
        SARIF: ${{ inputs.sarif }}
      run: |
        paths=() options=()
        while read -r path; do
          if [ -n "$path" ]; then paths+=("$path"); fi
        done <<< "$PATHS"
        if [ -n "$ENVIRONMENT" ]; then options+=("--environment=$ENVIRONMENT"); fi
        if [ -n "$BASE" ]; then
          # A checkout is shallow unless it is asked not to be.
          if ! git rev-parse --quiet --verify --end-of-options "$BASE^{tree}" > /dev/null; then
            git fetch --quiet --depth=1 -- origin "$BASE"
            BASE=$(git rev-parse FETCH_HEAD)
          fi
          options+=("--base=$BASE")
        fi
        check() { "$RUNNER_TEMP/pgweir/bin/pgweir" check --format "$1" "${options[@]}" -- "${paths[@]}"; }

        check markdown >> "$GITHUB_STEP_SUMMARY" || [ $? = 1 ] || exit 2
        if [ -n "$SARIF" ]; then check sarif > "$SARIF" || [ $? = 1 ]; fi
        check github
