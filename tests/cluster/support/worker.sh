# shellcheck shell=busybox
# shellcheck disable=SC3028,SC3045 # The ash of busybox has EPOCHREALTIME and read -t.
# What a test's pod can do. A loop forks nothing, so that a hundred pods fit on two cores.

# The node keeps the log, which so outlives the pod. A turn is one short append.
turn() { echo "$LOCK $POD_NAME $POD_UID $1 $2" >>"/turns/$POD_NAMESPACE"; }

# A read that times out on a pipe that nobody writes to.
idle() { read -r -t 0.1 _ <&3; }

# Follows the annotation `holdfast.test/order`, and after SIGTERM goes on for DRAIN seconds.
carry_on() {
  read -r order </etc/pod/order
  [ "$order" != complete ] || exit 0
  [ "$order" != crash ] || exit 1
  [ -z "$stop_at" ] || [ "$EPOCHSECONDS" -lt "$stop_at" ] || exit 0
}

# Elect mode: works while the mounted annotation names this pod and has not expired.
elect() {
  while carry_on; do
    read -r holder token expiry </etc/pod/grant
    now=$EPOCHREALTIME
    if [ "$holder" = "$POD_NAME" ] && [ "${now%.*}" -lt "$((expiry + ${OVERRUN:-0}))" ]; then
      turn "$token" "$now"
    fi
    idle
  done
}

# Under `holdfast run`: works until it is stopped.
work() {
  while carry_on; do
    turn "$HOLDFAST_FENCING_TOKEN" "$EPOCHREALTIME"
    idle
  done
}

stop_at=
trap 'stop_at=$((EPOCHSECONDS + ${DRAIN:-0}))' TERM
[ -p /tmp/idle ] || mkfifo /tmp/idle
exec 3<>/tmp/idle
