# Sourced by the other scripts. Python packages go beside the build's output, never system-wide.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
[ -x "$target/python/bin/pip" ] || python3 -m venv "$target/python"
export PATH="$target/python/bin:$PATH"

# Installs packages at the versions in scripts/python-versions.txt.
install() {
    pip install --quiet --disable-pip-version-check -c "$root/scripts/python-versions.txt" "$@"
}

# Fetches a Maven artifact, and prints the path of its jar.
fetch_jar() {
    local name version
    IFS=: read -r _ name version <<<"$1"
    [ -f "$target/jars/$name-$version.jar" ] ||
        mvn --quiet --batch-mode dependency:copy -Dartifact="$1" -DoutputDirectory="$target/jars" >&2
    echo "$target/jars/$name-$version.jar"
}

# Installs one program from conda-forge, such as etcd=3.4.16, and puts it on the path.
install_program() {
    local folder=$target/programs/${1/=/-}
    if [ ! -e "$folder/installed" ]; then
        command -v micromamba >/dev/null || { echo "$1 comes from conda-forge: install micromamba first" >&2; exit 1; }
        micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$1" >&2
        touch "$folder/installed"
    fi
    export PATH="$target/python/bin:$folder/bin:$PATH"
}
