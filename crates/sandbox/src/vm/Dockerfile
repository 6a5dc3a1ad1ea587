# What a virtual machine needs besides its root, from Debian's packages. `ftl setup` carries this
# file, builds it, and copies /parts out of the image; docs/vm.md has the details.
#
#   /parts/qemu        QEMU, with its libraries and firmware
#   /parts/kernel      boot/vmlinuz-VERSION, and its modules in lib/modules/VERSION
#   /parts/disk.qcow2  an empty ext4, which each task's disks start from

ARG BASE=debian:bookworm-slim

FROM ${BASE}
ARG DEBIAN_FRONTEND=noninteractive
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
COPY LICENSE company-ca.cr[t] /usr/local/share/ca-certificates/
RUN rm /usr/local/share/ca-certificates/LICENSE; \
    case $(uname -m) in x86_64) qemu=qemu-system-x86 ;; *) qemu=qemu-system-arm ;; esac; \
    apt-get update; \
    apt-get install -y --no-install-recommends ca-certificates e2fsprogs lz4 qemu-utils "$qemu"; \
    apt-get download $(apt-cache depends "linux-image-cloud-$(dpkg --print-architecture)" | awk '/Depends/ {print $2}'); \
    mkdir /parts; dpkg-deb --extract linux-image-*.deb /parts/kernel; \
    rm -r linux-image-*.deb /parts/kernel/usr /var/lib/apt/lists/*; apt-get clean

# On x86, the kernel is unpacked here, so that no boot has to. Its header says where it is.
RUN [ "$(uname -m)" = x86_64 ] || exit 0; \
    kernel=$(echo /parts/kernel/boot/vmlinuz-*); \
    number() { od -An -j "$1" -N "$2" -t "u$2" "$kernel"; }; \
    start=$((($(number 497 1) + 1) * 512 + $(number 584 4))); \
    dd if="$kernel" iflag=skip_bytes,count_bytes skip="$start" count=$(($(number 588 4) - 4)) bs=1M | lz4 -dc >unpacked; \
    mv unpacked "$kernel"

RUN program=/usr/bin/qemu-system-$(uname -m); \
    shopt -s nullglob; \
    modules=(/usr/lib/*/qemu/accel-tcg-"$(uname -m)".so); \
    firmware=(/usr/share/qemu/{pvh,linuxboot_dma,kvmvapic}.bi[n] /usr/share/seabios/bios-microvm.bi[n]); \
    mkdir /parts/qemu; \
    ldd "$program" | grep -o '/[^ ]*' | xargs cp --dereference --parents -t /parts/qemu "$program" "${modules[@]}" "${firmware[@]}"

# It has no spare copies of its tables, and writes none before it is needed, so the file is small.
# It is made in memory, because on some of Docker's file systems qemu-img would read every hole.
RUN cd /dev/shm; \
    truncate --size 128G disk; \
    mke2fs -q -t ext4 -m 0 -J size=64 -O sparse_super2,^resize_inode \
        -E lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0,packed_meta_blocks=1 disk; \
    qemu-img convert -O qcow2 -o cluster_size=16k disk /parts/disk.qcow2; \
    rm disk
