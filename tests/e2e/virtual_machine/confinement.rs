//! What a machine has, and what its QEMU can reach.

use std::fs;

use serde_json::json;

use super::machines;
use crate::support::World;
use crate::support::terminal::Terminal;
use crate::support::wait::wait_until;

#[test]
fn the_machine_has_no_device_but_its_ports_and_disks_and_only_the_memory_and_processors_asked_for()
{
    let world = World::new();
    world.configure(json!({"limits": {"memory": "256m", "cpus": 2}}));
    let script = "cat /sys/bus/virtio/devices/*/device | sort -u; ls /sys/class/net
        grep -cE ' (virtiofs|9p) ' /proc/mounts || true; nproc
        awk '/MemTotal/ { print ($2 > 256 * 1024 && $2 < 512 * 1024) }' /proc/meminfo
        ls /ftl/machine /dev/vd* /dev/vport* 2>/dev/null || echo out of reach";
    let processors = std::thread::available_parallelism().unwrap().get().min(2);
    // These are virtio's numbers for a disk and for a console with ports.
    let expected = format!("0x0002\n0x0003\nlo\n0\n{processors}\n1\nout of reach\n");
    assert_eq!(world.inside(script), expected);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn no_two_devices_have_an_interrupt_line_of_the_same_number() {
    let script = "grep -oE 'IO-APIC +[0-9]+' /proc/interrupts | tr -s ' ' | sort > /tmp/lines
        test $(wc -l < /tmp/lines) -gt 20; uniq -d /tmp/lines";
    assert_eq!(World::new().inside(script), "");
}

#[test]
fn qemu_has_no_network_or_privilege_and_can_write_only_to_its_tasks_disks() {
    for drops_root in [false, true] {
        let mut world = World::new();
        if drops_root {
            world.drop_root();
        }
        world.hold("t", "true", "true");
        let [qemu] = machines(&world).try_into().unwrap();
        let read = |name| fs::read_to_string(qemu.join(name)).unwrap();
        assert_eq!(read("net/dev").lines().count(), 3, "only the loopback");
        let status = read("status");
        // One filter is bubblewrap's, and one is QEMU's own.
        let filters = status
            .lines()
            .find_map(|line| line.strip_prefix("Seccomp_filters:"));
        assert!(
            filters.unwrap().trim().parse::<u32>().unwrap() >= 2,
            "{status}"
        );
        assert!(status.contains("CapEff:\t0000000000000000") && status.contains("NoNewPrivs:\t1"));
        assert!(!read("environ").contains("HOME"));

        let mounts = read("mountinfo");
        let is_in_memory = |line: &&str| {
            [" - tmpfs ", " - devtmpfs ", " - devpts ", " - proc "]
                .iter()
                .any(|kind| line.contains(kind))
        };
        let mut writable = Vec::new();
        for fields in mounts
            .lines()
            .filter(|line| !is_in_memory(line))
            .map(|line| Vec::from_iter(line.split(' ')))
        {
            if fields[5].starts_with("rw") {
                writable.push(fields[4]);
            }
        }
        assert_eq!(writable, ["/workspace", "/home"], "{mounts}");
        for hidden in ["tmp", "root", "run", "etc/passwd"] {
            assert!(!qemu.join("root").join(hidden).exists(), "{hidden}");
        }
    }
}

#[test]
fn no_qemu_outlives_its_task_or_a_killed_ftl() {
    let world = World::new();
    world.task("t", "true");
    assert!(machines(&world).is_empty());

    let script = "echo started; sleep 600";
    let mut terminal = Terminal::start(&world, &["run", "--", "sh", "-c", script]);
    terminal.expect("started");
    let [qemu] = machines(&world).try_into().unwrap();
    // A machine that does not end by itself is killed.
    world.shell(&format!(
        "kill -STOP {}",
        qemu.file_name().unwrap().display()
    ));
    terminal.kill();
    wait_until("QEMU has gone", || machines(&world).is_empty());
}
