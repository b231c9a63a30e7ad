# Sourced by the other scripts. Python packages go beside the build's output, never system-wide.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
[ -x "$target/python/bin/pip" ] || python3 -m venv "$target/python"
export PATH="$target/python/bin:$PATH"

# Installs packages at the versions in scripts/python-versions.txt.
install() {
    pip install --quiet --disable-pip-version-check -c "$root/scripts/python-versions.txt" "$@"
}

# Installs a tool whose packages clash with ours in an environment of its own, and prints its command.
# scripts/NAME-versions.txt lists all of its packages.
install_apart() {
    local folder=$target/python-$1
    [ -x "$folder/bin/pip" ] || python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check -r "$root/scripts/$1-versions.txt" >&2 || return
    echo "$folder/bin/$1"
}

# Fetches a Maven artifact, and prints the path of its jar.
fetch_jar() {
    local name version
    IFS=: read -r _ name version <<<"$1"
    [ -f "$target/jars/$name-$version.jar" ] ||
        mvn --quiet --batch-mode dependency:copy -Dartifact="$1" -DoutputDirectory="$target/jars" >&2 || return
    echo "$target/jars/$name-$version.jar"
}

# The same for several, as a class path.
fetch_jars() {
    for artifact in "$@"; do fetch_jar "$artifact"; done | paste -sd:
}

# Fetches Maven artifacts with all that they need but those named in WITHOUT, and prints their class path.
# VERSIONS may name a POM that settles the versions of what they need.
fetch_class_path() {
    local folder group name version exclusions=
    for name in ${WITHOUT:-}; do
        exclusions+="<exclusion><groupId>*</groupId><artifactId>$name</artifactId></exclusion>"
    done
    folder=$target/jars/$(tr ' :' '+-' <<<"$*")
    if [ ! -e "$folder/fetched" ]; then
        mkdir -p "$folder"
        {
            echo "<project><modelVersion>4.0.0</modelVersion><groupId>local</groupId>"
            echo "<artifactId>jars</artifactId><version>1</version>"
            if IFS=: read -r group name version <<<"${VERSIONS:-}" && [ -n "$group" ]; then
                echo "<dependencyManagement><dependencies><dependency><groupId>$group</groupId>"
                echo "<artifactId>$name</artifactId><version>$version</version><type>pom</type>"
                echo "<scope>import</scope></dependency></dependencies></dependencyManagement>"
            fi
            echo "<dependencies>"
            for artifact in "$@"; do
                IFS=: read -r group name version <<<"$artifact"
                echo "<dependency><groupId>$group</groupId><artifactId>$name</artifactId><version>$version</version>"
                echo "<exclusions>$exclusions</exclusions></dependency>"
            done
            echo "</dependencies></project>"
        } >"$folder/pom.xml"
        mvn --quiet --batch-mode --file "$folder" dependency:copy-dependencies -DoutputDirectory="$folder" >&2 || return
        touch "$folder/fetched"
    fi
    echo "$folder/*"
}

install_kafka() {
    install confluent-kafka
    KAFKA_JARS=$(fetch_class_path org.apache.kafka:{kafka_2.13,kafka-tools}:4.4.0)
    export KAFKA_JARS
}

install_debezium() {
    DEBEZIUM_JARS=$(VERSIONS=io.debezium:debezium-bom:3.7.1.Final fetch_class_path io.debezium:debezium-{api,embedded,storage-file,connector-postgres,connector-mysql}:3.7.1.Final)
    export DEBEZIUM_JARS
}

install_web_packages() {
    command -v npm >/dev/null || install_program nodejs
    [ "$root/web/node_modules" -nt "$root/web/package-lock.json" ] || npm --prefix "$root/web" ci --silent
}

# CHROMIUM and FIREFOX may name other builds instead.
install_browsers() {
    [ -n "${CHROMIUM:-}" ] || install_from_debian chromium chromium
    [ -n "${FIREFOX:-}" ] || install_from_debian firefox-esr firefox-esr
}

# Installs a package unless its command is there.
install_from_debian() {
    command -v "$1" >/dev/null ||
        { apt-get update -qq && apt-get install -y -qq "$2"; } >&2 ||
        { echo "install $2 first" >&2; exit 1; }
}

# The Pulsar client's build needs it.
install_protoc() {
    install_program libprotobuf
    export PROTOC=$target/programs/libprotobuf/bin/protoc
}

# RocksDB's own build takes half an hour, so debug builds link conda-forge's library. Its bindings need libclang.
install_rocksdb() {
    install_program libclang
    install_program rocksdb=11.8.1
    export LIBCLANG_PATH=$target/programs/libclang/lib ROCKSDB_LIB_DIR=$target/programs/rocksdb-11.8.1/lib
    export BINDGEN_EXTRA_CLANG_ARGS="-isystem $(cc -print-file-name=include)"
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
