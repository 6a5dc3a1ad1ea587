//! The pod that FTL asks for. It says nothing about a task, so a warm pod suits any task of a project.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use ftl_core::domain::choice::SandboxOptions;
use ftl_core::domain::cluster::ClusterSettings;
use ftl_core::domain::limits::Limits;
use ftl_guest::pod;
use ftl_guest::protocol::{ALLOWANCE, GuestLimits, WORKSPACE};

use super::{Result, image, template};
use crate::host_path::can_mount_at;
use crate::owner::short_digest;
use crate::{HOME, USER_ID, limits};

pub const SANDBOX: &str = "sandbox";
/// The container that has the shared cache.
pub const LOADER: &str = "loader";
/// The label by which FTL's NetworkPolicy finds its pods.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// What the kernel allows beyond `limits.memory`. It would kill the whole container, while the guest
/// stops only the agent, so the guest should get there first.
const MEMORY_MARGIN_BYTES: i64 = 256 << 20;
const MEMORY_REQUEST_BYTES: i64 = 512 << 20;
const CPU_REQUEST_THOUSANDTHS: i64 = 250;
/// How long the host has to fetch the work from a pod that is evicted.
const GRACE_SECONDS: u32 = 60;
/// The folders that are kept in memory, as the guest expects when it counts what is used.
const MEMORY_FOLDERS: [(&str, &str); 4] = [
    ("tmp", "/tmp"),
    ("var-tmp", "/var/tmp"),
    ("run", "/ftl/run"),
    ("shm", "/dev/shm"),
];
const INSTALL_FOLDER: &str = "/ftl/install";

/// The labels that tell whose pod it is.
pub type Labels = BTreeMap<&'static str, String>;

/// A pod without its name.
#[derive(Clone)]
pub struct PodSpec(Value);

impl PodSpec {
    /// `host_path` is the project's path on the host, where the workspace also appears.
    pub fn new(options: &SandboxOptions, host_path: &Path) -> Result<Self> {
        let settings = &options.kubernetes;
        let limits = &options.limits.for_other_machine();
        let mut parts = Parts::default();
        let shared = [
            parts.on_disk("workspace", WORKSPACE),
            parts.on_disk("home", HOME),
        ];
        let mut mounts = shared.to_vec();
        mounts.extend(MEMORY_FOLDERS.map(|(name, folder)| parts.in_memory(name, folder)));
        if let Some(path) = host_path
            .to_str()
            .filter(|path| can_mount_at(host_path) && !path.contains(':'))
        {
            // In an image only root can enter `/root`.
            mounts.extend(
                host_path
                    .starts_with("/root")
                    .then(|| parts.in_memory("root", "/root")),
            );
            mounts.push(mount("workspace", path));
        }
        let image = image::name(options);
        let resources = resources(limits);
        let mut guest = Vec::new();
        if let Some(guest_image) = &settings.guest_image {
            let folder = parts.on_disk("guest", INSTALL_FOLDER);
            let installer = container(
                "installer",
                guest_image,
                &[pod::INSTALL, INSTALL_FOLDER],
                &[folder],
            );
            parts.first.push(installer);
            guest.push(json!({"name": "guest", "mountPath": pod::FOLDER, "readOnly": true}));
        }
        let mut sandbox = container(
            SANDBOX,
            &image,
            &[pod::SERVE],
            &[mounts, guest.clone()].concat(),
        );
        sandbox["resources"] = resources;
        sandbox["terminationMessagePath"] = pod::TERMINATION_MESSAGE.into();
        sandbox["env"] = json!([{"name": ALLOWANCE, "value": guest_limits(limits).encode()}]);
        parts.containers.push(sandbox);
        if let Some(claim) = &settings.cache_claim {
            parts
                .volumes
                .push(json!({"name": "cache", "persistentVolumeClaim": {"claimName": claim}}));
            let mounts = [&shared[..], &[mount("cache", pod::CACHE)], &guest].concat();
            parts
                .containers
                .push(container(LOADER, &image, &[pod::LOAD], &mounts));
        }
        let mut pod = parts.into_pod(settings);
        if let Some(template) = &settings.pod_template {
            template::apply(template, &mut pod)?;
        }
        Ok(Self(pod))
    }

    /// A digest that two pods share only if either could serve for the other.
    pub fn digest(&self) -> String {
        short_digest(&[
            self.0.to_string().as_bytes(),
            image::guest_version().as_bytes(),
        ])
    }

    pub fn named(&self, name: &str, labels: Labels) -> Value {
        let mut pod = self.0.clone();
        pod["metadata"]["name"] = name.into();
        for (label, value) in labels {
            pod["metadata"]["labels"][label] = value.into();
        }
        pod
    }
}

#[derive(Default)]
struct Parts {
    volumes: Vec<Value>,
    /// The containers that run before the others.
    first: Vec<Value>,
    containers: Vec<Value>,
}

impl Parts {
    /// Adds an empty volume, and returns its mount.
    fn on_disk(&mut self, name: &str, folder: &str) -> Value {
        self.volumes.push(json!({"name": name, "emptyDir": {}}));
        mount(name, folder)
    }

    fn in_memory(&mut self, name: &str, folder: &str) -> Value {
        self.volumes
            .push(json!({"name": name, "emptyDir": {"medium": "Memory"}}));
        mount(name, folder)
    }

    fn into_pod(self, settings: &ClusterSettings) -> Value {
        let mut spec = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": "ftl",
            "hostAliases": [{"ip": "127.0.0.1", "hostnames": ["ftl"]}],
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER_ID,
                "runAsGroup": USER_ID,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumes": self.volumes,
            "containers": self.containers,
        });
        if !self.first.is_empty() {
            spec["initContainers"] = self.first.into();
        }
        if let Some(class) = &settings.runtime_class {
            spec["runtimeClassName"] = class.as_str().into();
        }
        let security = &mut spec["securityContext"];
        if let Some(profile) = &settings.seccomp_profile {
            security["seccompProfile"] = json!({"type": "Localhost", "localhostProfile": profile});
        }
        if settings.cache_claim.is_some() {
            security["fsGroup"] = USER_ID.into();
            security["fsGroupChangePolicy"] = "OnRootMismatch".into();
        }
        // A mesh's proxy would be a way out, so these ask the usual meshes to add none.
        let metadata = json!({
            "labels": {MANAGED_BY: "ftl", "sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"},
            "annotations": {"linkerd.io/inject": "disabled"},
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }
}

fn mount(volume: &str, folder: &str) -> Value {
    json!({"name": volume, "mountPath": folder})
}

/// Returns a container that runs the guest with no privilege. Its resources suit a helper.
fn container(name: &str, image: &str, arguments: &[&str], mounts: &[Value]) -> Value {
    json!({
        "name": name,
        "image": image,
        "command": [pod::GUEST],
        "args": arguments,
        "workingDir": "/",
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}},
        "securityContext": {
            "privileged": false,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

fn resources(limits: &Limits) -> Value {
    let memory = limits::memory(limits).bytes();
    let cpu = limits
        .cpus
        .map(|cpus| (cpus.billionths() / 1_000_000).max(1));
    let requested_cpu = CPU_REQUEST_THOUSANDTHS.min(cpu.unwrap_or(i64::MAX));
    let mut resources = json!({
        "requests": {"cpu": format!("{requested_cpu}m"), "memory": memory.min(MEMORY_REQUEST_BYTES).to_string()},
        "limits": {"memory": (memory + MEMORY_MARGIN_BYTES).to_string()},
    });
    if let Some(cpu) = cpu {
        resources["limits"]["cpu"] = format!("{cpu}m").into();
    }
    resources
}

/// The guest checks every limit that it can, since a pod cannot tell which ones its node enforces.
fn guest_limits(limits: &Limits) -> GuestLimits {
    GuestLimits {
        // All pods of a node have the same user, and so share the kernel's count of processes.
        has_own_count: false,
        ..limits::without_cgroups(limits)
    }
}
