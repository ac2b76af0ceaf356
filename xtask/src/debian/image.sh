#!/bin/sh
# image.sh FOLDER: makes Debian 13's disk, kernel and initramfs there. It needs root.
set -eu
out=$1

packages=linux-image-amd64,systemd-sysv,udev,dbus,dbus-user-session,apparmor,sudo,kmod,procps,iproute2,nftables
packages=$packages,ca-certificates,curl,busybox-static,dnsmasq-base
packages=$packages,docker.io,docker-cli,podman,crun,aardvark-dns,catatonit,passt,uidmap

work=$(mktemp --directory --tmpdir=/var/tmp)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

# An initramfs with every driver takes long to unpack without KVM.
mkdir -p "$work/early/etc/initramfs-tools/conf.d" "$work/early/usr/share/initramfs-tools/modules.d"
echo MODULES=list >"$work/early/etc/initramfs-tools/conf.d/guest"
printf '%s\n' virtio_pci virtio_blk ext4 >"$work/early/usr/share/initramfs-tools/modules.d/guest"

mmdebstrap --mode=root --variant=apt --architectures=amd64 --include="$packages" \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg --essential-hook="sync-in $work/early /" \
    trixie "$root" \
    'deb http://deb.debian.org/debian trixie main' \
    'deb http://deb.debian.org/debian-security trixie-security main'

echo debian >"$root/etc/hostname"
echo '127.0.0.1 localhost debian' >"$root/etc/hosts"
# The tests' resolver, in place of this machine's.
rm -f "$root/etc/resolv.conf"
echo 'nameserver 10.9.0.1' >"$root/etc/resolv.conf"
chroot "$root" useradd --create-home --uid 1000 --groups docker --shell /bin/bash user
echo 'user ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/user"

mkdir "$root/mnt/host"
cat >"$root/etc/fstab" <<END
/dev/vda / ext4 defaults 0 0
host /mnt/host 9p trans=virtio,msize=512000,nofail 0 0
END
cat >"$root/etc/systemd/system/tests.service" <<END
[Unit]
RequiresMountsFor=/mnt/host
After=multi-user.target
SuccessAction=reboot-immediate
FailureAction=reboot-immediate

[Service]
ExecStart=/bin/sh /mnt/host/run.sh
StandardOutput=tty
TTYPath=/dev/ttyS0
END

mkdir -p "$out"
cp "$root"/boot/vmlinuz-* "$out/vmlinuz"
cp "$root"/boot/initrd.img-* "$out/initramfs"
mkfs.ext4 -q -d "$root" "$out/disk" 8G
chown -R --reference="$out/.." "$out"
