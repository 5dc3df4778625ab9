#!/bin/bash
# Comes before each block of the manual, so that any command that fails fails the block.
set -eo pipefail
PATH=$TEST_DIR/stand-ins:$GPUBROKER_TEST_TOOLS/engines/bin:$PATH

# Bash's own `wait` without a pid returns 0, whatever became of the jobs.
declare -A unwaited=()
newest=
trap '[[ $! = "$newest" ]] || { newest=$! && unwaited[$!]=1; }' DEBUG
wait() {
  local pid
  (($#)) || set -- "${!unwaited[@]}"
  for pid; do
    builtin wait "$pid"
    unset "unwaited[$pid]"
  done
}

# The line of `status` that counts the leases and the waiters.
headline() {
  gpubroker status | sed -n 1p
}

# until_heard PID HEADLINE: waits for the headline to change and for a launch's last rank. Fails if PID ends first.
until_heard() {
  while [[ $(headline) = "$2" || $(gpubroker status) = *gpubroker-shim* ]]; do
    kill -0 "$1"
    sleep 0.05
  done
}
