#!/bin/sh
# Runs in the guest once it has booted: it runs the tests, and leaves their verdict for the host.
set -eu
cd /mnt/host
stty -F /dev/ttyS0 -onlcr

# Programs are slow to start from the shared folder.
cp bin/* /bin
cp -r files /opt/tests

echo "Debian $(cat /etc/debian_version), Linux $(uname -r)"
dpkg-query --show systemd docker.io containerd runc podman crun netavark

set --
while IFS= read -r word; do
    set -- "$@" "$word"
done <arguments

export HOME=/root SIDECAR_BIN=/opt/tests/sidecar SIDECAR_TEST_GUEST=1
# A run is long, so a failure is explained at once.
export RUST_TEST_NOCAPTURE=1
verdict=passed
# They share one unit and one engine.
(cd / && /opt/tests/debian --test-threads=1 "$@") || verdict=failed
echo "$verdict" >verdict
# Changing a terminal's mode waits for its output to drain.
stty -F /dev/ttyS0 onlcr
