# Installs packages for an Executor's worker in TARGET, outside the environment in FOLDER.
# Usage: add_packages.sh FOLDER PYTHON TARGET CONSTRAINTS OVERRIDES REQUIREMENT...
set -eu
folder=$1 python=$2 target=$3 constraints=$4 overrides=$5
shift 5
. "$folder/node.sh"
# The cache may have been deleted since the build, and another account may have taken its name.
[ -O "$cache" ] && [ ! -L "$cache" ] || cache=$folder/cache
[ -w "${HOME:-/nowhere}" ] || export HOME="$cache"
export UV_CACHE_DIR="$cache/uv" NO_COLOR=1
unset PYTHONPATH
cd "$folder/packages"

set -- "$folder/bin/uv" pip install --python "$python" --target "$target" "$@"
# The client's versions may not agree with each other. Then dependencies come as they are imported.
"$@" --constraints "$constraints" --overrides "$overrides" || "$@" --no-deps
sync -f "$target" # It is kept through a reboot, so it must be whole after a loss of power.
