#!/bin/bash
# sandbox.sh CHECKOUT [VISIBLE...]: as the first process of new namespaces, moves into a throwaway
# copy of the machine, with an empty /run and /dev/shm. The checkout and root's home are hidden, but
# for the VISIBLE paths. Only $TEST_DIR is shared with the machine.
set -euo pipefail
(($$ == 1))
layers=$TEST_DIR/layers
root=$layers/root
mkdir "$layers"
mount -t tmpfs layers "$layers"
mkdir "$layers"/{upper,work,root}
mount -t overlay copy -o "lowerdir=/,upperdir=$layers/upper,workdir=$layers/work" "$root"
mount -t proc proc "$root/proc"
mount --rbind /sys "$root/sys"
mount --rbind /dev "$root/dev"
mount --mkdir -t tmpfs -o mode=1777 empty "$root/dev/shm"
mount --mkdir -t tmpfs -o mode=1777 empty "$root/tmp"
for hidden in /run ~root "$1"; do
  mount --mkdir -t tmpfs -o mode=755 empty "$root$hidden"
done
for visible in "${@:2}"; do
  mount --mkdir --bind -o ro "$visible" "$root$visible"
done
mount --mkdir --bind "$TEST_DIR" "$root$TEST_DIR"
ip link set lo up
cd "$root"
pivot_root . .
umount --lazy .
echo ready >&2
# Waiting on a child also reaps the orphans.
sleep 900 &
wait
