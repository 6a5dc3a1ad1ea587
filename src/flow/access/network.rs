//! Sets up the proxy, which is a sandbox's only way out, and what programs inside need to use it.

use std::path::PathBuf;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit, setrlimit};

use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::provider::BEDROCK_TOKEN;
use ftl_core::domain::task::Task;
use ftl_core::domain::text;
use ftl_core::domain::verdict::Denied;
use ftl_core::trusted::proxy::{
    Denial, Meter, ModelRoute, NetworkSettings, Proxy, ProxyConfig, SharedAuthority,
};
use ftl_core::trusted::secrets::{SecretSetting, Vault};
use ftl_guest::protocol::{Destination, Setup};
use ftl_sandbox::HOME;
use ftl_sandbox::session::ConnectionHandler;

use super::clients;
use super::observer::ProxyObserver;
use super::registries::Mirrors;
use crate::agents::Profile;
use crate::flow::context::{Context, account};
use crate::flow::{Failure, Result};

/// The limit on open files that the proxy's limits on connections and requests need. Many systems
/// start at 256 or 1,024.
const OPEN_FILES: u64 = 8192;

/// One sandbox's proxy, with the files and variables that lead its programs there.
pub struct NetworkAccess {
    proxy: Proxy,
    vault: Arc<Vault>,
    network: NetworkSettings,
    observer: Arc<ProxyObserver>,
    mirrors: Mirrors,
    /// The host's AWS region, for a sandbox that calls AWS and sets no region of its own.
    region: Option<String>,
    /// The user's `extra_ca` as PEM, for a browser's trust store. It is None if the sandbox can
    /// reach no server, so that a browser needs no such store.
    browser_roots: Option<String>,
}

impl NetworkAccess {
    /// Opens the network for a sandbox whose calls to models are not counted.
    pub fn open(
        context: &Context,
        vault: Arc<Vault>,
        agent: Option<&Profile>,
        reporter: Arc<dyn Reporter>,
    ) -> Result<Self> {
        Self::open_with_meter(context, vault, agent, reporter, None, None)
    }

    /// Opens the network for a task's own sandbox. A live copy has the `authority` of its original.
    pub fn open_with_meter(
        context: &Context,
        vault: Arc<Vault>,
        agent: Option<&Profile>,
        reporter: Arc<dyn Reporter>,
        meter: Option<Arc<Meter>>,
        authority: Option<&SharedAuthority>,
    ) -> Result<Self> {
        let network = network_settings(context)?;
        raise_open_file_limit();
        let mut mirrors = Mirrors::read(&context.environment);
        // A mirror's address may itself hold one of the project's secrets.
        mirrors
            .files
            .retain(|(_, content)| !vault.known().holds_real_value(content.as_bytes()));
        for notice in mirrors.notices.drain(..) {
            reporter.report(Event::Notice(notice));
        }
        let aws = vault
            .signs_for_aws()
            .then(|| account::aws(context))
            .transpose()?;
        if let Some(aws) = aws.as_ref().filter(|_| vault.signs_as_the_host()) {
            aws.log_in().map_err(|error| match agent {
                Some(agent) if agent.key_variables == [BEDROCK_TOKEN] => Failure::from(error)
                    .hint(format!("Bedrock also takes an API key, in {BEDROCK_TOKEN}")),
                _ => error.into(),
            })?;
        }
        let has_region = vault
            .environment()
            .iter()
            .any(|(name, _)| account::REGION_VARIABLES.contains(&name.as_str()));
        let region = aws.as_ref().filter(|_| !has_region).map(|aws| aws.region());
        let observer = Arc::new(ProxyObserver::new(context, reporter));
        let proxy = Proxy::new(ProxyConfig {
            network: &network,
            extra_ca: &context.config.extra_ca,
            vault: vault.clone(),
            model: agent.map(model_route).transpose()?,
            host_env: &context.environment,
            observer: observer.clone(),
            signer: aws.map(|aws| aws as _),
            meter,
            authority,
        })?;
        let is_bound = |secret: &SecretSetting| !secret.hosts.is_empty();
        let needs_roots = agent.is_some()
            || !network.allow.is_empty()
            || !context.config.extra_ca.is_empty()
            || context.config.settings.secrets.values().any(is_bound);
        Ok(Self {
            browser_roots: needs_roots.then(|| text::decode(&context.config.extra_ca).into_owned()),
            proxy,
            vault,
            network,
            observer,
            mirrors,
            region,
        })
    }

    /// Names the task in what is logged from now on.
    pub fn attribute_to(&self, task: &Task) {
        self.observer.attribute_to(task);
    }

    /// From now on, adds each host that the user allows with "always" to the record of grants in
    /// `file`.
    pub fn note_grants_in(&self, file: PathBuf) {
        self.observer.note_grants_in(file);
    }

    pub fn vault(&self) -> &Vault {
        &self.vault
    }

    pub fn share_authority(&self) -> SharedAuthority {
        self.proxy.share_authority()
    }

    pub fn denied(&self) -> Vec<Denied> {
        self.proxy.denied()
    }

    /// Returns the first few denials, with their ports and causes.
    pub fn denials(&self) -> Vec<Denial> {
        self.observer.denials()
    }

    /// Returns the files and forwarded ports that the guest prepares before anything runs.
    pub fn setup(&self) -> Result<Setup> {
        let mut files = clients::files(&self.proxy);
        if let Some(roots) = &self.browser_roots {
            files.extend(clients::browser_files(&self.proxy, roots));
        }
        for (path, content) in &self.mirrors.files {
            files.push((format!("{HOME}/{path}"), content.clone().into()));
        }
        let forward = self.network.forward.clone();
        Ok(Setup { files, forward })
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        let mut variables = clients::variables(&self.vault);
        if let Some(region) = &self.region {
            variables.extend(account::REGION_VARIABLES.map(|name| (name.into(), region.clone())));
        }
        variables
    }

    pub fn connection_handler(&self) -> ConnectionHandler {
        let proxy = self.proxy.clone();
        Arc::new(move |destination, stream| {
            let proxy = proxy.clone();
            Box::pin(async move {
                match destination {
                    Destination::Proxy => proxy.serve(stream).await,
                    Destination::Forward(port) => proxy.forward(port, stream).await,
                }
            })
        })
    }
}

/// Returns the network settings with each port listed once. Fails if a port is both forwarded and
/// published.
pub fn network_settings(context: &Context) -> Result<NetworkSettings> {
    let mut network = context.config.settings.network.clone();
    // Several settings files may list a port, and it can be bound only once.
    for ports in [&mut network.forward, &mut network.publish] {
        ports.sort_unstable();
        ports.dedup();
    }
    if let Some(port) = network
        .publish
        .iter()
        .find(|port| network.forward.contains(port))
    {
        let problem = format!("port {port} is in both `network.forward` and `network.publish`");
        return Err(Failure::usage(problem).hint(
            "keep it in `forward` for a server on this machine, or in `publish` for one in the sandbox",
        ));
    }
    Ok(network)
}

/// Returns the hosts that the agent needs in order to reach its model.
fn model_route(agent: &Profile) -> Result<ModelRoute> {
    Ok(ModelRoute {
        host: agent.model_host.parse().map_err(Failure::usage)?,
        other_hosts: agent
            .other_hosts
            .iter()
            .map(|host| host.parse().map_err(Failure::usage))
            .collect::<Result<_>>()?,
        gateway: agent.gateway.as_ref().map(|gateway| gateway.url.clone()),
        headers: agent.headers.clone(),
    })
}

/// Raises the soft limit on open files as far towards [`OPEN_FILES`] as the hard limit allows. A
/// connection past the limit fails with its own message.
fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit
        .maximum
        .map_or(OPEN_FILES, |most| most.min(OPEN_FILES));
    if limit.current.is_some_and(|current| current < wanted) {
        limit.current = Some(wanted);
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
