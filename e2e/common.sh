# shellcheck shell=bash
# Places and helpers that the scripts of this folder share.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# Not under a home folder: PostgreSQL runs as another user, who must be able to read its programs.
TOOLS=${TENANTRY_TOOLS:-/var/tmp/tenantry-tools}
STATE=${TENANTRY_CLUSTER:-/var/tmp/tenantry-cluster}
export ROOT TOOLS STATE
export PATH=$STATE/bin:$TOOLS/k8s/bin:$TOOLS/psql:$PATH:/usr/sbin:/sbin

die() {
  echo "$*" >&2
  exit 1
}

until_ok() {
  for _ in $(seq 480); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.25
  done
  die "timed out waiting for: $* (logs are in $STATE/log)"
}
