#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process: it sets the machine up, runs the tests, and writes the verdict to the
# second serial port.
set -eu
export PATH=/bin

# pivot_root refuses to leave the initramfs, so move to a real tmpfs first.
if [ "${1:-}" != moved ]; then
    busybox mkdir /new
    busybox mount -t tmpfs -o mode=755 root /new
    for entry in /*; do
        [ "$entry" = /new ] || busybox cp -a "$entry" /new
    done
    exec busybox switch_root /new /init moved
fi

busybox mkdir -p /dev /etc /proc /root /run /sys /tmp /var/tmp
busybox mount -t proc proc /proc
busybox --install /bin
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir /dev/pts
mount -t devpts pts /dev/pts
mount -t tmpfs tmp /tmp
mount -t securityfs security /sys/kernel/security
mount -t bpf bpf /sys/fs/bpf
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo '+cpu +io +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
echo 'root:x:0:0::/root:/bin/sh' >/etc/passwd
echo '127.0.0.1 localhost' >/etc/hosts
ip link set lo up
for module in /modules/*.ko; do
    insmod "$module"
done
mount -t ext4 /dev/vda /var/tmp
stty -onlcr

export HOME=/root SIDECAR_BIN=/bin/sidecar SIDECAR_TEST_GUEST=1
verdict=passed
for test in /tests/*.test; do
    set --
    while IFS= read -r word; do
        set -- "$@" "$word"
    done <"$test.arguments"
    echo "Linux $(uname -r): $(basename "$test" .test)"
    "$test" "$@" </dev/null || verdict=failed
done
echo "$verdict" >"/dev/$VERDICT_PORT"
# Changing a terminal's mode waits for its output to drain.
stty onlcr
reboot -f
