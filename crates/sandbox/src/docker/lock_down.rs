//! The restrictions on FTL's containers, and the check that the engine applied them.

use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, HealthConfig, HostConfig, HostConfigLogConfig,
    Mount,
};

use ftl_core::domain::choice::SandboxOptions;

use crate::limits::{memory, with_cgroups};
use crate::{ImageService, USER_ID};

pub const GUEST_FOLDER: &str = "/ftl/guest";
pub const GUEST: &str = "/ftl/guest/guest";
/// The size of `/dev/shm`. Docker's default of 64 MiB is too small for a browser. What is used
/// counts towards the memory limit.
const SHARED_MEMORY_BYTES: i64 = 1 << 30;

/// What a service's image needs in order to start as root, hand its data folder to a user of its
/// own, and become that user. The official images of most databases do so.
const SERVICE_CAPABILITIES: [&str; 5] = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID"];

/// Configures a container with no network and no privilege, whatever the image asks for.
fn confined(image: &str, mounts: Vec<Mount>) -> ContainerCreateBody {
    ContainerCreateBody {
        image: Some(image.into()),
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".into()]),
            ..Default::default()
        }),
        host_config: Some(HostConfig {
            network_mode: Some("none".into()),
            ipc_mode: Some("private".into()),
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(vec!["no-new-privileges".into()]),
            // The guest has to be process 1.
            init: Some(false),
            // The output is the channel, which a log driver would store or send elsewhere.
            log_config: Some(HostConfigLogConfig {
                typ: Some("none".into()),
                config: None,
            }),
            mounts: Some(mounts),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// Configures a confined container that runs the guest program as an ordinary user.
pub fn guest(image: &str, arguments: Vec<String>, mounts: Vec<Mount>) -> ContainerCreateBody {
    ContainerCreateBody {
        entrypoint: Some(vec![GUEST.into()]),
        cmd: Some(arguments),
        user: Some(format!("{USER_ID}:{USER_ID}")),
        hostname: Some("ftl".into()),
        working_dir: Some("/".into()),
        ..confined(image, mounts)
    }
}

/// Configures a task's container: that of [`guest`], with a channel and the user's limits.
pub fn sandbox(image: &str, options: &SandboxOptions, mounts: Vec<Mount>) -> ContainerCreateBody {
    let mut wanted = guest(image, vec![ftl_guest::ARGUMENT.into()], mounts);
    wanted.open_stdin = Some(true);
    wanted.attach_stdin = Some(true);
    // The guest exits when its input closes, which also happens if FTL is killed.
    wanted.stdin_once = Some(true);
    let guest_limits = with_cgroups(&options.limits).encode();
    wanted.env = Some(vec![format!(
        "{}={guest_limits}",
        ftl_guest::protocol::ALLOWANCE
    )]);
    let host = wanted.host_config.get_or_insert_default();
    let names = ["ftl", "localhost.localdomain"];
    host.extra_hosts = Some(names.map(|name| format!("{name}:127.0.0.1")).into());
    apply_limits(host, options);
    wanted
}

/// Configures a service's container. It runs the image's own entry point as the image's user, has
/// no mounts, and joins the network of the container `sandbox`, which is only loopback.
pub fn service(
    image: &str,
    service: &ImageService,
    sandbox: &str,
    options: &SandboxOptions,
) -> ContainerCreateBody {
    let mut wanted = confined(image, Vec::new());
    wanted.cmd = Some(service.arguments.clone()).filter(|words| !words.is_empty());
    let variables = service.environment.iter();
    wanted.env = Some(Vec::from_iter(
        variables.map(|(name, value)| format!("{name}={value}")),
    ));
    let host = wanted.host_config.get_or_insert_default();
    host.network_mode = Some(format!("container:{sandbox}"));
    host.cap_add = Some(SERVICE_CAPABILITIES.map(String::from).into());
    apply_limits(host, options);
    wanted
}

/// Gives a container the user's limits and runtime.
fn apply_limits(host: &mut HostConfig, options: &SandboxOptions) {
    let limits = &options.limits;
    host.memory = Some(memory(limits).bytes());
    // This limits memory and swap together, so the same value allows no swap.
    host.memory_swap = host.memory;
    host.pids_limit = Some(limits.pids.count());
    host.nano_cpus = limits.cpus.map(|cpus| cpus.billionths());
    host.shm_size = Some(SHARED_MEMORY_BYTES);
    host.runtime = options.docker_runtime.clone();
}

/// Names each restriction in `wanted` that the container lacks. An old engine ignores fields that
/// it does not know, and any engine drops a limit that its kernel cannot enforce.
pub fn missing_restrictions(
    wanted: &ContainerCreateBody,
    actual: ContainerInspectResponse,
) -> Vec<&'static str> {
    let asked = wanted.host_config.clone().unwrap_or_default();
    let host = actual.host_config.unwrap_or_default();
    let config = actual.config.unwrap_or_default();
    let has = |list: &Option<Vec<String>>, start: &str| {
        list.iter().flatten().any(|item| item.starts_with(start))
    };
    // Podman answers with the name of each capability that it dropped.
    let has_dropped_all = has(&host.cap_drop, "ALL") || has(&host.cap_drop, "CAP_");
    let was_asked_for = |added: &String| {
        let mut asked = asked.cap_add.iter().flatten();
        asked.any(|name| name == added.trim_start_matches("CAP_"))
    };
    let has_no_others = host.cap_add.iter().flatten().all(was_asked_for);
    let mounted = actual.mounts.unwrap_or_default();
    let is_mounted = |asked: &Mount| {
        let is_writable = asked.read_only != Some(true);
        mounted
            .iter()
            .any(|m| m.destination == asked.target && m.rw == Some(is_writable))
    };
    let is_applied = |asked: Option<i64>, actual| asked.is_none() || asked == actual;
    let checks = [
        ("no network", host.network_mode == asked.network_mode),
        (
            "no capabilities",
            has_dropped_all && has_no_others && host.privileged != Some(true),
        ),
        (
            "no new privileges",
            has(&host.security_opt, "no-new-privileges"),
        ),
        (
            "a user other than root",
            wanted.user.is_none() || config.user == wanted.user,
        ),
        (
            "its own processes",
            host.pid_mode.as_deref() != Some("host"),
        ),
        (
            "no log",
            host.log_config.and_then(|log| log.typ).as_deref() == Some("none"),
        ),
        ("its mounts", asked.mounts.iter().flatten().all(is_mounted)),
        ("the memory limit", is_applied(asked.memory, host.memory)),
        (
            "the process limit",
            is_applied(asked.pids_limit, host.pids_limit),
        ),
        ("the CPU limit", is_applied(asked.nano_cpus, host.nano_cpus)),
        (
            "the runtime",
            asked.runtime.is_none() || asked.runtime == host.runtime,
        ),
    ];
    let failed = checks.into_iter().filter(|(_, holds)| !holds);
    failed.map(|(name, _)| name).collect()
}

#[cfg(test)]
mod tests {
    use bollard::models::ContainerConfig;

    use super::*;

    #[test]
    fn whatever_an_engine_drops_is_named() {
        let options = SandboxOptions {
            docker_runtime: Some("runsc".into()),
            ..SandboxOptions::default()
        };
        let wanted = sandbox("image", &options, Vec::new());
        let made_with = |change: fn(&mut HostConfig)| {
            let mut host = wanted.host_config.clone().unwrap();
            change(&mut host);
            let actual = ContainerInspectResponse {
                host_config: Some(host),
                config: Some(ContainerConfig {
                    user: wanted.user.clone(),
                    ..Default::default()
                }),
                ..Default::default()
            };
            missing_restrictions(&wanted, actual)
        };
        assert_eq!(made_with(|_| {}), [""; 0]);
        assert_eq!(made_with(|h| h.network_mode = None), ["no network"]);
        assert_eq!(made_with(|h| h.cap_drop = None), ["no capabilities"]);
        assert_eq!(
            made_with(|h| h.cap_add = Some(vec!["CAP_CHOWN".into()])),
            ["no capabilities"]
        );
        assert_eq!(made_with(|h| h.security_opt = None), ["no new privileges"]);
        assert_eq!(made_with(|h| h.memory = Some(0)), ["the memory limit"]);
        assert_eq!(made_with(|h| h.pids_limit = None), ["the process limit"]);
        assert_eq!(
            made_with(|h| h.runtime = Some("runc".into())),
            ["the runtime"]
        );
    }
}
