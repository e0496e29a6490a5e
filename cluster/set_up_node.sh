#!/usr/bin/env bash
# `ray up` runs this on every node: it installs the mounted wheel, and gives every shell the cluster's settings.
# Usage: set_up_node.sh [NAME=VALUE...]
set -euo pipefail
cd ~/.panopose

for setting in "$@"; do
    if [[ ! $setting =~ ^[A-Za-z_][A-Za-z0-9_]*= || $setting == *YOUR_* ]]; then
        echo "$setting: not a setting. Write NAME=VALUE, with a value of your own, in the cluster file." >&2
        exit 1
    fi
done

if [[ ! -x venv/bin/python ]]; then
    if ! python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "$HOSTNAME: python3 must be 3.11 or newer, with its venv module. Install that, and run ray up again." >&2
        exit 1
    fi
    python3 -m venv venv
fi

wheel=$(ls -t dist/panopose-*.whl | sed -n 1p)  # Ray never deletes the wheels of earlier versions
pip=(venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint dist/constraints.txt)
"${pip[@]}" --force-reinstall --no-deps "$wheel"  # a changed checkout keeps its version number
"${pip[@]}" "$wheel"

{
    cat <<'END'
export PATH=~/.panopose/venv/bin:$PATH
export RAY_ADDRESS=auto RAY_AUTH_MODE=token
# With statistics off, Ray still reports that they are off, unless it has nowhere to report to.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
export GOMP_SPINCOUNT=20000  # threads that spin for long take the cores that Ray Data needs
# `ray attach` sets one thread, which is too few for the work that stays on the head.
if [ "${OMP_NUM_THREADS-}" = 1 ]; then unset OMP_NUM_THREADS; fi
END
    for setting in "$@"; do printf 'export %q\n' "$setting"; done
} > environment

hook='. ~/.panopose/environment'
grep -qsxF "$hook" ~/.bashrc || printf '\n%s\n' "$hook" >> ~/.bashrc
