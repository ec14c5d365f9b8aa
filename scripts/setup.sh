# Sourced by scripts/demo and scripts/test: makes .venv, installs gpudbg there, and puts it on the PATH.
# $extras is empty, or names optional dependencies such as "[dev]".
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [ ! -x .venv/bin/pip ]; then
  for python in python3 python3.14 python3.13 python3.12 python3.11 ""; do
    [ -n "$python" ] || { echo "gpudbg needs Python 3.11 or later." >&2; exit 4; }
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  "$python" -m venv .venv || { echo "Python's venv module is needed (Debian: apt install python3-venv)." >&2; exit 4; }
fi

stamp=".venv/installed${extras//[^a-z]/-}"
if ! cmp -s pyproject.toml "$stamp"; then
  echo "Installing gpudbg into .venv ..." >&2
  .venv/bin/pip install --quiet --disable-pip-version-check --editable ".$extras"
  cp pyproject.toml "$stamp"
fi
export PATH="$PWD/.venv/bin:$PATH"
