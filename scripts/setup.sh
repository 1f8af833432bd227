# shellcheck shell=bash
# Functions that the scripts share. Sourcing this sets `root` to the checkout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

die() {
  printf '%s: %s\n' "$0" "$*" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

version() { sed -n 's/^version = "\(.*\)"$/\1/p' "$root/Cargo.toml"; }

is_debian() { has apt-get && has dpkg-query; }

# Installs those of the named Debian packages that are missing.
install_packages() {
  local package missing=() as_root=(env DEBIAN_FRONTEND=noninteractive)
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    has sudo || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo "${as_root[@]}")
  fi
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2 || echo "Going on with the package lists as they are" >&2
  "${as_root[@]}" apt-get install -qq --no-install-recommends "${missing[@]}" >&2 ||
    die "as root, run: apt-get install ${missing[*]}"
}

# need COMMAND WHAT PACKAGE...: installs the packages on Debian and Ubuntu if COMMAND is missing.
need() {
  has "$1" && return
  is_debian || die "$1 not found: install $2"
  install_packages "${@:3}"
  has "$1" || die "$1 not found: install $2"
}

need_compilers() {
  has cargo || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
  has cargo || die "cargo not found: install Rust from https://rustup.rs"
  need cc "a C compiler" build-essential
  if is_debian; then
    install_packages libclang-dev
  elif [[ -z ${LIBCLANG_PATH:-} ]] && ! has clang; then
    die "install clang and libclang (clang-devel on Fedora), or set LIBCLANG_PATH"
  fi
}

# use_mpi openmpi|mpich|default: points the build and the tests at one MPI library. Each has a
# target folder of its own, because cargo does not rebuild mpi-sys when MPICC changes.
use_mpi() {
  if [[ $1 == default ]]; then
    [[ -n ${MPICC:-} ]] ||
      need mpicc "Open MPI or MPICH with its headers, and put it on PATH" openmpi-bin
    export MPICC=${MPICC:-mpicc}
    local compiler folder
    compiler=$(command -v "$MPICC") || die "MPICC is '$MPICC', which is not a command"
    # Debian ships the compiler wrappers apart from the headers.
    if is_debian; then
      case $(realpath "$compiler") in
      /usr/bin/opal_wrapper) install_packages libopenmpi-dev ;;
      /usr/bin/mpicc.mpich) install_packages libmpich-dev ;;
      esac
    fi
    folder=mpi-$("$MPICC" -show | cksum | cut -d ' ' -f 1)
    export MPIFC=${MPIFC:-$(sibling "$compiler" mpifort)}
    export MPIEXEC=${MPIEXEC:-$(sibling "$compiler" mpiexec)}
    export CARGO_TARGET_DIR=$root/target/$folder
  else
    local packages=(openmpi-bin libopenmpi-dev)
    [[ $1 == mpich ]] && packages=(mpich libmpich-dev)
    is_debian || die "only Debian and Ubuntu name their MPI libraries $1: set MPICC instead"
    install_packages "${packages[@]}"
    export MPICC=mpicc.$1 MPIFC=mpifort.$1 MPIEXEC=mpiexec.$1 CARGO_TARGET_DIR=$root/target/$1
  fi
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export OMPI_MCA_rmaps_base_oversubscribe=1
}

# sibling /usr/bin/mpicc.mpich mpiexec prints /usr/bin/mpiexec.mpich.
sibling() {
  local name=${1##*/}
  echo "${1%/*}/${name/mpicc/$2}"
}

# python_environment NAME REQUIREMENT...: keeps the requirements installed in target/NAME.
python_environment() {
  local folder=$root/target/$1
  [[ $(cat "$folder/installed" 2>/dev/null) == "${*:2}" ]] && return
  need python3 "Python 3" python3
  if is_debian; then install_packages python3-venv; fi
  python3 -m venv --clear "$folder"
  "$folder/bin/pip" install --quiet "${@:2}"
  echo "${*:2}" >"$folder/installed"
}
