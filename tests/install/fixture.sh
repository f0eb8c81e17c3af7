# shellcheck shell=bash
# What the tests of this folder start from: a scratch folder as the working one, a copy of the
# consumer in it, and a way to run commands with the checkout out of reach. CMakeLists.txt sets the
# variables in capitals.
set -euo pipefail
shopt -s inherit_errexit nullglob
# Not LC_ALL, which is part of ccache's key.
export LC_COLLATE=C

scratch=$(mktemp --directory --tmpdir gpubridge-install-XXXXXX)
scratch=$(realpath "$scratch")
node=
trap 'if [[ -n $node ]]; then kill -KILL "$node" || true; fi; rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$SOURCE_DIR/tests/install/consumer" "$BUILD_DIR"/tests/install/{compiler,client,node}.cmake .

unset GPUBRIDGE_COMPILER GPUBRIDGE_JOIN LD_LIBRARY_PATH DESTDIR
export GPUBRIDGE_CACHE_DIR=$scratch/cache XDG_STATE_HOME=$scratch/state CMAKE_GENERATOR=Ninja
CMAKE_BUILD_PARALLEL_LEVEL=$(nproc)
export CMAKE_BUILD_PARALLEL_LEVEL

readonly sum=500500

fail() {
  printf '%s\n' "FAILED: $1" "${@:2}" >&2
  exit 1
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || fail "$*" "$output"
}

# expect_output TEXT COMMAND...
expect_output() {
  local output
  output=$("${@:2}") || fail "${*:2}" "$output"
  [[ $output == "$1" ]] || fail "${*:2}" "$(diff <(echo "$1") <(echo "$output") || true)"
}

# expect_refusal PART COMMAND... wants a failure whose message holds PART, however it is wrapped.
expect_refusal() {
  local output
  if output=$("${@:2}" 2>&1); then
    fail "${*:2} succeeded" "$output"
  fi
  [[ $(tr -s ' \n' ' ' <<<"$output") == *"$1"* ]] || fail "${*:2} did not say: $1" "$output"
}

# expect_match PATTERN COMMAND... and its opposite look at the lines of a command that succeeds.
expect_match() {
  local output
  output=$("${@:2}") || fail "${*:2}" "$output"
  grep -qE -- "$1" <<<"$output" || fail "${*:2} printed no $1" "$output"
}

expect_no_match() {
  local output
  output=$("${@:2}") || fail "${*:2}" "$output"
  if grep -iE -- "$1" <<<"$output" >&2; then
    fail "${*:2} printed $1"
  fi
}

files_in() {
  find "$1" ! -type d -printf '%P\n' | sort
}

# What `isolated` hides. The rest of build/ stays, as scripts/setup may have put the toolkit there.
hidden=("$BUILD_DIR")
for folder in "$SOURCE_DIR"/*/; do
  [[ $folder == "$SOURCE_DIR/build/" ]] || hidden+=("$folder")
done

# Each test also proves its point without hiding, since containers often allow no namespace.
if unshare --map-root-user --mount mount -t tmpfs none "$scratch" 2>/dev/null; then
  # shellcheck disable=SC2016 # The inner shell expands these.
  isolate=(unshare --map-root-user --mount bash -ec '
    while [[ $1 != -- ]]; do
      if [[ -d $1 ]]; then
        mount -t tmpfs -o ro none "$1"
      elif [[ -e $1 ]]; then
        mount --bind /dev/null "$1"
      fi
      shift
    done
    exec "${@:2}"' isolate)
else
  echo "This machine allows no mount namespace, so nothing is hidden."
  isolate=(bash -c 'while [[ $1 != -- ]]; do shift; done; exec "${@:2}"' isolate)
fi

isolated() {
  "${isolate[@]}" "${hidden[@]}" -- "$@"
}

# Installs this build, and then moves the prefix to FOLDER.
install_to() {
  quietly cmake --install "$BUILD_DIR" --prefix "$scratch/first-prefix"
  mv first-prefix "$1"
}

# Copies the sources as they are now, committed or not.
copy_sources_to() {
  local entry
  mkdir "$1"
  for entry in "$SOURCE_DIR"/*; do
    [[ $entry == "$SOURCE_DIR/build" || $BUILD_DIR/ == "$entry"/* ]] || cp -r "$entry" "$1"
  done
}

# Where to build a copy of the sources so that ccache, which goes by relative paths, knows them.
build_dir_for() {
  if [[ $BUILD_DIR == "$SOURCE_DIR"/* ]]; then
    echo "$1${BUILD_DIR#"$SOURCE_DIR"}"
  else
    echo "$1/build"
  fi
}

# Runs a node's command on a free port, and sets $address once it serves.
start_node() {
  local output line
  exec {output}< <(GPUBRIDGE_LISTEN=127.0.0.1:0 GPUBRIDGE_DEVICES=cpu \
    exec "${isolate[@]}" "${hidden[@]}" -- "$@")
  node=$!
  read -r -t 120 -u "$output" line || fail "$* did not start"
  # shellcheck disable=SC2034 # For the tests.
  address=${line#listening on }
}

stop_node() {
  kill -TERM "$node"
  wait "$node" || fail "the node left with status $? after SIGTERM"
  node=
}

# Shows that COMMAND took its compilers from FOLDER and nowhere else.
expect_compilers_from() {
  mkdir aside
  mv "$1"/gpubridge-compiler* aside
  GPUBRIDGE_CACHE_DIR=$scratch/empty-cache expect_refusal "$1" "${@:2}"
  mv aside/* "$1"
  rmdir aside
}
