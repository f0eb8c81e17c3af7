#!/usr/bin/env bash
# pip builds the whole package from a git URL and the client-only one from a checkout. Each runs a
# reduction in a fresh environment, with the sources out of reach.
source "$(dirname "$0")/fixture.sh"

unset PYTHONPATH GPUBRIDGE_CLIENT_ONLY
export PIP_NO_INDEX=1 PIP_FIND_LINKS=$SOURCE_DIR/build/wheels PIP_NO_CACHE_DIR=1
export PIP_DISABLE_PIP_VERSION_CHECK=1
# This build's settings, with which ccache has nearly every object.
settings="-C$scratch/compiler.cmake -C$scratch/client.cmake"

# An environment without pip is made at once, and this build's pip installs into it.
install_into() {
  "$PYTHON" -m venv --without-pip "$1"
  quietly isolated "$PYTHON" -m pip --python "$1/bin/python" install --no-compile "$2"
}

# The sum of 1 to 1,000, on the cluster that the expression gives.
reduction() {
  echo "import gpubridge as gb; print($1.scatter(range(1, 1001)).reduce('sum').get())"
}

copy_sources_to sources
cp "$SOURCE_DIR/.gitignore" sources
git -C sources init --quiet
git -C sources add --all
git -C sources -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false \
  commit --quiet --message sources

CMAKE_ARGS="$settings -C$scratch/node.cmake" install_into whole "git+file://$scratch/sources"
expect_output $sum isolated whole/bin/python -c "$(reduction "gb.embedded(devices=['cpu'])")"
expect_compilers_from whole/lib/*/site-packages/gpubridge/libexec/gpubridge \
  isolated whole/bin/python -c "$(reduction "gb.embedded(devices=['cpu'])")"
expect_no_match RUNPATH readelf --dynamic whole/lib/*/site-packages/gpubridge/{.,lib}/*.so
start_node whole/bin/gpubridge node

# From here on the machine has no CUDA and no LLVM, unless its compiler is LLVM.
hidden+=(/usr/local/cuda* "$(dirname "$CUDA_INCLUDE_DIR")"/lib*/libnv{rtc,JitLink}*)
llvm=(/usr/lib/llvm-* /usr/lib/*/libLLVM*)
[[ $("$COMPILER" --version) == *clang* ]] || hidden+=("${llvm[@]}")
CMAKE_ARGS=$settings GPUBRIDGE_CLIENT_ONLY=ON \
  quietly isolated "$PYTHON" -m pip wheel --no-deps --wheel-dir wheel ./sources
rm -rf sources
install_into client wheel/gpubridge-"$VERSION"-*.whl

hidden+=("${llvm[@]}" /usr/lib/*/lib{caf_core,caf_io,fmt}.so*)
remote=(client/bin/python -c "$(reduction "gb.connect('$address')")")
expect_output $sum isolated "${remote[@]}"
expect_refusal "client-only package" isolated client/bin/python -c "$(reduction "gb.embedded()")"
expect_refusal "client-only package" isolated client/bin/gpubridge status

# The loader's log has each library by the path that it was loaded from.
loaded_by() {
  LD_DEBUG=files LD_DEBUG_OUTPUT=$scratch/loader "$@" >/dev/null
  grep -ho 'calling init: .*' loader.*
  rm loader.*
}
for carried in gpubridge-client caf_core caf_io fmt; do
  expect_match "site-packages/gpubridge/lib/lib$carried\." loaded_by "${remote[@]}"
done
expect_no_match 'lib(cuda|nvrtc|llvm|opencl|uc[px]|sqlite)' loaded_by "${remote[@]}"
expect_match 'gpubridge/py.typed' files_in client
expect_match 'gpubridge/_core.pyi' files_in client
stop_node
