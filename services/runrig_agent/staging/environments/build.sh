# Builds a project's environment in FOLDER/env. It starts in a slot folder, which has the project
# in project/. Usage: build.sh FOLDER [SOURCE]...
set -eu
folder=$1
shift
. "$folder/node.sh"
env=$folder/env
uv=$folder/bin/uv
[ -w "${HOME:-/nowhere}" ] || export HOME="$cache"
export PATH="$PATH:$agents_python" NO_COLOR=1
export UV_CACHE_DIR="$cache/uv" UV_PROJECT_ENVIRONMENT="$env" UV_PYTHON_INSTALL_DIR="$folder/python"
unset VIRTUAL_ENV CONDA_PREFIX PYTHONPATH UV_NO_SYNC

# uv looks for these in the folders above a project, which in /var/tmp anybody may write to.
: > uv.toml
: > .python-version
printf '[project]\nname = "above"\nversion = "0"\n' > pyproject.toml
mkdir -p project
cd project

# A package whose version comes from git cannot be built outside a repository.
(
    unset GIT_DIR GIT_WORK_TREE
    when='2000-01-01T00:00:00Z' # With a fixed date, every node gives it the same version.
    export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_DATE=$when GIT_COMMITTER_DATE=$when
    git init && git -c user.name=runrig -c user.email= commit --allow-empty --message shipped
) > /dev/null 2>&1 || true

echo "[runrig: building the project's environment on $RUNRIG_NODE]"
case "$*" in
uv.lock) "$uv" sync --locked --all-packages ;;
pyproject.toml) "$uv" sync --all-packages ;;
environment.y*)
    export MAMBA_ROOT_PREFIX="$cache/mamba" PIP_CACHE_DIR="$cache/pip" CONDA_REGISTER_ENVS=false
    mamba=$folder/bin/micromamba
    "$mamba" create --yes --prefix "$env" --file "$1"
    # Packages such as R and GDAL set variables when their environment is activated.
    env -i PATH=/usr/bin:/bin HOME="$cache" "$mamba" run --prefix "$env" \
        /bin/sh -c '/usr/bin/env -0 > "$0"' "$folder/activated"
    ;;
"") "$uv" venv --no-project --system-site-packages "$env" ;;
*)
    "$uv" venv "$env"
    for source; do
        shift
        if [ "$source" = . ]; then set -- "$@" --editable .; else set -- "$@" -r "$source"; fi
    done
    "$uv" pip install --python "$env/bin/python" "$@"
    ;;
esac

[ ! -x "$env/bin/python" ] || "$env/bin/python" -I "$folder/local_packages.py" "$folder"
sync -f "$folder" # It is kept through a reboot, so it must be whole after a loss of power.
