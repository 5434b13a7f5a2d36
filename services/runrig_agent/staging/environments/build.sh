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
mkdir -p project "$folder/packages" # add_packages.sh works in the second.
for above in . "$folder/packages"; do
    : > "$above/uv.toml"
    : > "$above/.python-version"
    printf '[project]\nname = "above"\nversion = "0"\n' > "$above/pyproject.toml"
done
cd project

# A package whose version comes from git cannot be built outside a repository.
(
    unset GIT_DIR GIT_WORK_TREE
    when='2000-01-01T00:00:00Z' # With a fixed date, every node gives it the same version.
    export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_DATE=$when GIT_COMMITTER_DATE=$when
    git init && git -c user.name=runrig -c user.email= commit --allow-empty --message shipped
) > /dev/null 2>&1 || true

echo "[runrig: building the project's environment on $RUNRIG_NODE]"
export MAMBA_ROOT_PREFIX="$cache/mamba" PIP_CACHE_DIR="$cache/pip" CONDA_REGISTER_ENVS=false
mamba=$folder/bin/micromamba

# An Executor's workers need their client's Python, and should have its versions of packages.
python= version= versions=.runrig-worker/versions.txt
[ ! -f .runrig-worker/python.txt ] || read -r version python < .runrig-worker/python.txt

choose_python() {
    [ "$python" ] || return 0
    export UV_PYTHON="$python"
    # This downloads one if the node has none, and that is allowed.
    ! "$uv" venv --quiet --no-project ../trial || return 0
    if [ "$python" = "cpython@$version" ] && [ -x "$mamba" ]; then
        echo "[runrig: trying conda-forge for Python $version]"
        export UV_PYTHON="$folder/conda/bin/python"
        ! "$mamba" create --yes --quiet --prefix "$folder/conda" --channel conda-forge \
            "python=$version" || return 0
    fi
    echo "node $RUNRIG_NODE has no $python to match the client, and cannot download it. Put" \
        "python$version or micromamba on its agent's PATH, or give the Executor python= or image=" >&2
    exit 1
}

not_the_clients() {
    echo "[runrig: that failed with the client's versions of packages, so others are tried]"
}

case "$*" in environment.y*) ;; *) choose_python ;; esac
case "$*" in
uv.lock) "$uv" sync --locked --all-packages ;;
pyproject.toml)
    # Adding nothing writes a lock file with these versions, which `sync` then keeps to.
    [ ! -f $versions ] || "$uv" add --quiet --no-sync -r /dev/null -c $versions || not_the_clients
    "$uv" sync --all-packages
    ;;
environment.y*)
    "$mamba" create --yes --prefix "$env" --file "$1" ${version:+"python=$version"}
    # Packages such as R and GDAL set variables when their environment is activated.
    env -i PATH=/usr/bin:/bin HOME="$cache" "$mamba" run --prefix "$env" \
        /bin/sh -c '/usr/bin/env -0 > "$0"' "$folder/activated"
    ;;
"")
    # An Executor's workers add packages as they import them, so they must not see the node's.
    if [ "$python" ]; then set --; else set -- --system-site-packages; fi
    "$uv" venv --no-project "$@" "$env"
    ;;
*)
    "$uv" venv "$env"
    for source; do
        shift
        if [ "$source" = . ]; then set -- "$@" --editable .; else set -- "$@" -r "$source"; fi
    done
    set -- "$uv" pip install --python "$env/bin/python" "$@"
    if [ -f $versions ]; then "$@" -c $versions || { not_the_clients && "$@"; }; else "$@"; fi
    ;;
esac

[ ! -x "$env/bin/python" ] || "$env/bin/python" -I "$folder/local_packages.py" "$folder"
sync -f "$folder" # It is kept through a reboot, so it must be whole after a loss of power.
