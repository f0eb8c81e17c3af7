#!/usr/bin/env bash
# Packs this build as scripts/gpu-check does, and runs parts of the bundle on the stand-in driver.
set -euo pipefail

readonly source_dir=$1 built=$2 nvrtc_library=$3 cuda_include_dir=$4 stand_in_cublas=${5-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
  echo "FAILED: $*" >&2
  cat out err >&2
  exit 1
}

# run_expecting STATUS ARGUMENT...
run_expecting() {
  local status=0
  gpu-check/run "${@:2}" >out 2>err || status=$?
  ((status == $1)) || fail "run ${*:2} exited with $status, not $1"
}

expect() {
  grep -Eq -- "$2" "$1" || fail "$1 has no line like: $2"
}

passed_row() {
  expect out "^\| STAND-IN, NOT A GPU: $1 \| [1-9][0-9]* of [0-9]+ cases in [0-9]+ s \|  \| passed \|"
}

"$source_dir/scripts/gpu-check-pack" "$built" bundle.tar.gz
tar xf bundle.tar.gz

echo "Every suite of the sources is a step."
run_expecting 0 --list
suites=$(grep -rhoiE 'test_suite(_begin)?\("[^"]+"' \
  "$source_dir"/tests/{gpu/conformance,node/gpu_check} --include '*.cpp' | cut -d '"' -f 2)
[[ $suites == *"native work"* ]] || fail "no suites were found in the sources"
while read -r suite; do
  expect out " $suite\$"
done <<<"$suites"
expect out "^gpu_api +folding\$"
[[ ! -e $built/sort_plugin.so || -e gpu-check/bin/sort_plugin.so ]] || fail "the plugin stayed behind"

echo "A wrong name is refused."
run_expecting 2 fills clocks
expect err "no step or group is named 'clocks'"

echo "Names choose the rows, a node's settings do no harm, and the stand-in never passes for a GPU."
GPUBRIDGE_JOIN=not-an-address run_expecting 1 fills "remote client"
passed_row "conformance, fills"
passed_row "gpu_nodes, remote client"
(($(wc -l <out) == 4)) || fail "other steps ran too"

echo "The benchmarks' rows join the same table."
run_expecting 1 benchmarks
expect out "^\| STAND-IN, NOT A GPU: pipelined launches"
for operation in sum variance scan map; do
  expect out "^\| STAND-IN, NOT A GPU: $operation of 4M resident floats, launches \| right answers"
done
(($(grep -c '^| --- ' out) == 1)) || fail "there is a second heading"

echo "The stand-in runs none of NVIDIA's libraries, but gemm takes the one that is named."
run_expecting 1 gpu_libraries
expect out "gpu_libraries, gemm \| needs a real driver \|  \| not run"
expect out "gpu_libraries, sort plugin \| needs a real driver \|  \| not run"
if [[ -n $stand_in_cublas ]]; then
  GPUBRIDGE_CUBLAS=$stand_in_cublas run_expecting 1 gemm
  passed_row "gpu_libraries, gemm"
fi

echo "NVRTC may come from wheels."
wheel=site/nvidia/$([[ -e ${nvrtc_library%/*}/libnvrtc.so.13 ]] && echo cu13 || echo cuda_nvrtc)
mkdir -p "$wheel"
ln -s "${nvrtc_library%/*}" "$wheel/lib"
ln -s "$cuda_include_dir" "$wheel/include"
GPUBRIDGE_CUDA_ROOT=$work/none PYTHONPATH=$work/site run_expecting 1 --wheels clock
expect err "NVRTC comes from the wheels in $work/site/nvidia"
passed_row "conformance, clock"

echo "A step that hangs is ended with all that it started, and the rows around it come."
cat >gpu-check/bin/trial_test <<EOF
#!/usr/bin/env bash
case \$1 in
  --list-test-suites) printf '%s\n' before hangs fails ;;
  --count) echo '[doctest] unskipped test cases passing the current filters: 1' ;;
  *=fails) echo 'the cause'; echo '[doctest] test cases: 2 | 1 passed'; exit 1 ;;
  *=hangs)
    cp $work/out $work/out-meanwhile
    trap '' TERM
    set -m
    sleep 600 &
    echo \$! >$work/child
    wait ;;
  *) echo '[doctest] test cases: 1 | 1 passed' ;;
esac
EOF
chmod +x gpu-check/bin/trial_test
run_expecting 1 --limit 3 trial
expect out-meanwhile "trial, before .* passed"
expect out "trial, hangs \| stopped after 3 s \|  \| FAILED"
expect out "trial, fails \| 1 of 2 cases .* FAILED"
expect err "the cause"
passed_row "trial, other trial"
if grep -qs '^State:.*sleeping' "/proc/$(<child)/status"; then
  fail "the step's child still runs"
fi
