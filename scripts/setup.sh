# shellcheck shell=bash
# Sourced by every script. Set H5MOUNT to use a binary of your own in place of the build.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=$ROOT/.venv
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$ROOT/target}
# The bundled HDF5 needs CMake 3.26, and Debian 12 has 3.25.
export CMAKE=$VENV/bin/cmake

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# need_system [PROBE=PACKAGE]...: installs what a build and a mount need, and each Debian PACKAGE whose
# PROBE, a command or a path, is missing.
need_system() {
    local pair missing=()
    for pair in c++=g++ make=make fusermount3=fuse3 "$@"; do
        command -v "${pair%=*}" >/dev/null || [[ ${pair%=*} == /* && -e ${pair%=*} ]] || missing+=("${pair#*=}")
    done
    [[ -x $VENV/bin/pip ]] || python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
    ((${#missing[@]})) || return 0
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        die "first run: sudo apt-get update && sudo apt-get install ${missing[*]}"
    fi
    echo "Installing ${missing[*]}" >&2
    apt-get update -qq >&2
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need_python [SET]...: installs requirements/base.txt and each requirements/SET.txt, unless already done.
need_python() {
    local set list
    [[ -x $VENV/bin/pip ]] || python3 -m venv "$VENV"
    for set in base "$@"; do
        list=$ROOT/scripts/requirements/$set.txt
        cmp -s "$list" "$VENV/installed-$set.txt" && continue
        echo "Installing the Python packages of ${list#"$ROOT"/}" >&2
        "$VENV/bin/pip" install --quiet --disable-pip-version-check --requirement "$list" >&2 || return
        cp "$list" "$VENV/installed-$set.txt"
    done
}

need_cargo() {
    local cargo
    cargo=$(command -v cargo) || die "cargo is not on PATH; install Rust first"
    # rustup looks for its toolchains under HOME, which may not be the one it was installed in.
    if [[ -d ${cargo%/*}/../../.rustup ]] && ! cargo --version &>/dev/null; then
        export RUSTUP_HOME=${cargo%/*}/../../.rustup
    fi
}

# Sets H5MOUNT to an up-to-date binary.
build() {
    if [[ -z ${H5MOUNT:-} ]]; then
        need_cargo
        cargo build --release --manifest-path "$ROOT/Cargo.toml"
        H5MOUNT=$CARGO_TARGET_DIR/release/h5mount
    fi
    H5MOUNT=$(realpath "$(command -v "$H5MOUNT")")
    export H5MOUNT
}

# Sets SCRATCH to a folder that is removed on exit.
make_scratch() {
    SCRATCH=$(mktemp -d)
    trap 'fusermount3 -uqz "$SCRATCH/mnt" 2>/dev/null || true; rm -rf --one-file-system "$SCRATCH"' EXIT
}

# make_sample FILE: writes that file of the cookbook.
make_sample() {
    "$VENV/bin/python" "$ROOT/docs/examples/make_samples.py" "$1"
}

# run_module NAME [ARGUMENT]...: becomes that module of scripts/python.
run_module() {
    PYTHONPATH=$ROOT/scripts/python exec "$VENV/bin/python" -m "$@"
}
