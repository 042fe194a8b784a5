# shellcheck shell=busybox
# shellcheck disable=SC3028,SC3045 # The ash of busybox has EPOCHREALTIME and read -t.
# What every pod of the fault run does. A loop forks nothing, so that three clusters fit on two cores.

prepare() {
  [ -p /tmp/idle ] || mkfifo /tmp/idle
  exec 3<>/tmp/idle 4>>"/records/steps/$POD_NAME" 5<>/records/store.pipe
  process=$EPOCHREALTIME
}

# step TOKEN TIME: one piece of work. No partition cuts the pipe, so a stale holder always reaches the store.
step() {
  line="$LOCK $MODE $POD_NAME $NODE_NAME $process $1 $2"
  echo "$line" >&4
  echo "$line" >&5
}

idle() { read -r -t 0.05 _ <&3; }

# Works while the mounted annotation names this pod and has not expired, also after SIGTERM.
annotation() {
  prepare
  while :; do
    read -r holder token expiry </etc/grant/grant
    now=$EPOCHREALTIME
    if [ "$holder" = "$POD_NAME" ] && [ "${now%.*}" -lt "$expiry" ]; then step "$token" "$now"; fi
    idle
  done
}

# Under `holdfast run`: ignores SIGTERM, so that only the SIGKILL keeps it from the next holder.
stubborn() {
  trap '' TERM
  prepare
  while :; do
    step "$HOLDFAST_FENCING_TOKEN" "$EPOCHREALTIME"
    idle
  done
}

# Under `holdfast run`: works for 0.5 to 2.5 s and ends, so that faults meet acquisitions and releases.
brief() {
  left=$((10 + HOLDFAST_FENCING_TOKEN % 41))
  trap 'left=3' TERM
  prepare
  while [ $((left -= 1)) -ge 0 ]; do
    step "$HOLDFAST_FENCING_TOKEN" "$EPOCHREALTIME"
    idle
  done
}

# again COMMAND...: restarts it at once, where the kubelet would back off for minutes.
again() {
  exec >>"/records/logs/$POD_NAME.log" 2>&1
  trap 'kill "$!"; wait; exit' TERM
  while :; do
    "$@" &
    wait "$!" || { echo "$EPOCHREALTIME exit $?"; sleep 0.2; }
  done
}

"$@"
