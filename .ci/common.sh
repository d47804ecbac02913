# What the other scripts here share. Each works in $scratch, on a copy of the tree in $tree.
# shellcheck shell=bash
set -euo pipefail

# Nothing of the caller's may stand in for what is being checked.
unset PYTHONDONTWRITEBYTECODE PYTHONPATH VIRTUAL_ENV XDG_CACHE_HOME MPLCONFIGDIR
unset "${!WORKBENCH_@}" "${!NUMBA_@}"

host_python=$(python3 -c 'import sys; print(sys.executable)')
tools=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/.uv
[ -x "$tools/bin/uv" ] || "$host_python" -m pip install --quiet --target "$tools" uv
uv() { "$tools/bin/uv" --quiet "$@"; }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tree=$scratch/tree

step() { echo "[$SECONDS s] $*"; }
fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# A repository of all that git does not ignore, committed or not.
copy_tree() {
  mkdir "$tree"
  git -C "$1" ls-files -z --cached --others --exclude-standard |
    tar -C "$1" --null --ignore-failed-read -T - -cf - | tar -C "$tree" -xf -
  git -C "$tree" init --quiet
  git -C "$tree" add --all
  git -C "$tree" -c user.name=CI -c user.email=ci@example.invalid -c commit.gpgsign=false \
    commit --quiet --message "The tree under test"
}

# Prints the path of Python $1, such as 3.12: one that is installed, or else one that it fetches.
find_python() {
  local python place=$scratch/python$1
  for python in "$(command -v "python$1")" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
    if "$python" -c 'import sys; print(sys.executable)' 2>/dev/null; then return; fi
  done
  if command -v micromamba >/dev/null &&
    micromamba create --quiet --yes --prefix "$place" --channel conda-forge "python=$1" >&2; then
    echo "$place/bin/python"
  elif UV_PYTHON_INSTALL_DIR=$place-uv uv python install --no-bin "$1" >&2; then
    UV_PYTHON_INSTALL_DIR=$place-uv "$tools/bin/uv" python find --no-project --managed-python "$1"
  else
    fail "Python $1 is not installed, and neither micromamba nor uv could fetch it."
  fi
}

# An environment in the folder $2, with Python $1 and pip.
make_environment() {
  local python
  python=$(find_python "$1")
  uv venv --no-project --seed --python "$python" "$2"
}

copy_tree "$(dirname "${BASH_SOURCE[0]}")/.."
cd "$scratch"
