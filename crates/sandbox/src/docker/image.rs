//! Finds and builds the sandbox's image, which is the user's or FTL's own, and the guest's image.
//!
//! `ftl` embeds the Dockerfile and the guest's source. The guest's image is named after a digest of
//! that source, so FTL never runs a guest of another version.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::LazyLock;

use bollard::models::ImageInspect;
use bollard::query_parameters::BuildImageOptions;
use futures_util::StreamExt;
use sha2::{Digest, Sha256};

use super::endpoint::Endpoint;
use super::engine::{Engine, Labels, with_engine};
use super::{Result, unavailable};
use crate::{BuildOptions, BuildProgress};

pub const DEFAULT: &str = "ftl-sandbox";
const DEFAULT_TARGET: &str = "default";
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The label that holds the Dockerfile's digest, the target and any base image. They share one
/// label because each label adds a step to the build.
const RECIPE: &str = "ftl.recipe";

const DOCKERFILE: &str = include_str!("../../Dockerfile");

/// Every file that the Dockerfile copies, with its path in FTL's repository.
fn sources() -> Vec<(String, &'static [u8])> {
    let mut files = ftl_guest::source::files();
    files.push(("LICENSE".into(), include_bytes!("../../LICENSE")));
    files.sort();
    files
}

/// The digest of the guest's source. It is worked out once, since each connection to a pod checks it.
pub fn guest_version() -> String {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        let mut digest = Sha256::new();
        for (path, content) in sources() {
            digest.update(format!("{path} {}\n", content.len()));
            digest.update(content);
        }
        hex::encode(&digest.finalize()[..8])
    });
    VERSION.clone()
}

/// The name of the image that holds this version's guest.
pub fn guest() -> String {
    format!("ftl-guest:{}", guest_version())
}

fn dockerfile_version() -> String {
    hex::encode(&Sha256::digest(DOCKERFILE)[..8])
}

/// An image that the engine has.
pub struct Image {
    pub name: String,
    pub id: String,
    /// The variables that its `ENV` lines set.
    pub environment: Vec<(String, String)>,
    /// The words of its `RECIPE` label. An image that FTL did not build has none.
    recipe: Vec<String>,
}

impl Image {
    /// Returns the image that a task runs in. Fails if the engine lacks it or the guest's image.
    pub(super) async fn require(engine: &Engine, name: Option<&str>) -> Result<Self> {
        let name = name.unwrap_or(DEFAULT);
        let guest = guest();
        let (image, guest) = tokio::try_join!(Self::find(engine, name), engine.image(&guest))?;
        let image = image.ok_or_else(|| {
            let fix = if is_ours(name) {
                "build it with `ftl setup --sandbox docker`".to_owned()
            } else {
                format!("get it with `docker pull {name}`, or correct `image` in the settings")
            };
            unavailable(format!("the Docker engine has no image `{name}`"), fix)
        })?;
        guest.map(|_| image).ok_or_else(|| {
            unavailable(
                "the Docker engine lacks the guest program of this version of FTL",
                "build it with `ftl setup --sandbox docker`",
            )
        })
    }

    /// Returns the image of a service. FTL never pulls one, since that would let a project's
    /// settings make the engine call a registry with the user's login.
    pub(super) async fn require_for_service(engine: &Engine, name: &str) -> Result<Self> {
        Self::find(engine, name).await?.ok_or_else(|| {
            unavailable(
                format!("the Docker engine has no image `{name}`"),
                format!("get it with `docker pull {name}`, or correct the service's `image`"),
            )
        })
    }

    async fn find(engine: &Engine, name: &str) -> Result<Option<Self>> {
        // The name becomes part of a request's path.
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-/:@".contains(letter);
        if name.is_empty() || name.contains("..") || !name.chars().all(is_plain) {
            let problem = format!("`{name}` is not the name of a Docker image");
            return Err(unavailable(problem, "correct `image` in the settings"));
        }
        Ok(engine
            .image(name)
            .await?
            .map(|found| Self::new(name, found)))
    }

    fn new(name: &str, found: ImageInspect) -> Self {
        let config = found.config.unwrap_or_default();
        let recipe = config
            .labels
            .and_then(|mut labels| labels.remove(RECIPE))
            .unwrap_or_default();
        let pairs = config
            .env
            .iter()
            .flatten()
            .filter_map(|e| e.split_once('='));
        Self {
            name: name.into(),
            id: found.id.unwrap_or_else(|| name.into()),
            environment: pairs.map(|(k, v)| (k.into(), v.into())).collect(),
            recipe: recipe.split_whitespace().map(String::from).collect(),
        }
    }

    pub fn path(&self) -> &str {
        path_in(&self.environment)
    }

    /// Whether `ftl setup` would build it again.
    pub fn is_outdated(&self) -> bool {
        let built_from = self.recipe.first();
        is_ours(&self.name) && built_from.is_some_and(|version| *version != dockerfile_version())
    }
}

/// Returns the `PATH` among an image's variables, or the usual one if it sets none.
pub fn path_in(environment: &[(String, String)]) -> &str {
    let found = environment.iter().find(|(name, _)| name == "PATH");
    found.map_or(DEFAULT_PATH, |(_, value)| value)
}

/// Whether `ftl setup` builds the image of this name.
pub fn is_ours(name: &str) -> bool {
    name.strip_suffix(":latest").unwrap_or(name) == DEFAULT
}

/// Builds the guest and, unless the user has an `image` of their own, the sandbox's image.
pub fn build(
    image: Option<&str>,
    wanted: &BuildOptions,
    report: &mut dyn FnMut(BuildProgress),
) -> Result<()> {
    with_engine(Endpoint::find()?, async |engine| {
        let last_recipe = Image::find(engine, DEFAULT).await?;
        let last_recipe = last_recipe.map(|image| image.recipe).unwrap_or_default();
        let target = wanted.target.as_ref().or(last_recipe.get(1));
        let target = target.map_or(DEFAULT_TARGET, String::as_str);
        let base = wanted.base.clone().or(last_recipe.get(2).cloned());
        let mut recipe = vec![dockerfile_version(), target.into()];
        recipe.extend(base.clone());

        let guest = guest();
        let has_guest = engine.image(&guest).await?.is_some();
        let mut jobs = vec![(guest.as_str(), "guest", None, has_guest)];
        if image.is_none_or(is_ours) {
            let labels = Labels::from([(RECIPE.into(), recipe.join(" "))]);
            jobs.push((DEFAULT, target, Some(labels), recipe == last_recipe));
        }
        for (name, target, labels, is_current) in jobs {
            if is_current && !wanted.rebuild {
                report(BuildProgress::Current(name));
                continue;
            }
            let options = BuildImageOptions {
                target: target.into(),
                labels,
                buildargs: Some(build_arguments(base.as_deref())),
                networkmode: wanted.network.clone(),
                nocache: wanted.rebuild,
                ..Default::default()
            };
            let context = context(DOCKERFILE, &wanted.company_ca)?;
            run_build(engine, name, options, context, report).await?;
        }
        Ok(())
    })
}

/// Builds the image `name`, which is FTL's own with the further `steps` of a Dockerfile.
#[cfg(feature = "kubernetes")]
pub fn extend(name: &str, steps: &str, report: &mut dyn FnMut(BuildProgress)) -> Result<()> {
    with_engine(Endpoint::find()?, async |engine| {
        let base = Image::require(engine, None).await?;
        let dockerfile = format!("FROM {}\n{steps}", base.id);
        let context = pack(vec![("Dockerfile".into(), dockerfile.as_bytes())])?;
        let options = BuildImageOptions::default();
        build_unless_current(engine, name, &dockerfile, options, context, report).await
    })
}

/// Builds the image `name` from a `dockerfile` of its own, on the same base as FTL's other images.
pub fn build_beside(
    name: &str,
    dockerfile: &str,
    wanted: &BuildOptions,
    report: &mut dyn FnMut(BuildProgress),
) -> Result<()> {
    with_engine(Endpoint::find()?, async |engine| {
        let ours = Image::find(engine, DEFAULT).await?;
        let last_base = ours.and_then(|image| image.recipe.get(2).cloned());
        let base = wanted.base.clone().or(last_base);
        let options = BuildImageOptions {
            buildargs: Some(build_arguments(base.as_deref())),
            networkmode: wanted.network.clone(),
            nocache: wanted.rebuild,
            ..Default::default()
        };
        let context = context(dockerfile, &wanted.company_ca)?;
        build_unless_current(engine, name, dockerfile, options, context, report).await
    })
}

/// Builds the image `name`, unless it was built from this `dockerfile` and the `options` allow caches.
async fn build_unless_current(
    engine: &Engine,
    name: &str,
    dockerfile: &str,
    mut options: BuildImageOptions,
    context: Vec<u8>,
    report: &mut dyn FnMut(BuildProgress),
) -> Result<()> {
    let recipe = crate::owner::short_digest(&[dockerfile.as_bytes()]);
    let built = Image::find(engine, name).await?;
    if built.is_some_and(|image| image.recipe == [recipe.as_str()]) && !options.nocache {
        report(BuildProgress::Current(name));
        return Ok(());
    }
    options.labels = Some(Labels::from([(RECIPE.into(), recipe)]));
    run_build(engine, name, options, context, report).await
}

async fn run_build(
    engine: &Engine,
    name: &str,
    options: BuildImageOptions,
    context: Vec<u8>,
    report: &mut dyn FnMut(BuildProgress),
) -> Result<()> {
    report(BuildProgress::Started(name));
    let options = BuildImageOptions {
        dockerfile: "Dockerfile".into(),
        t: Some(name.into()),
        rm: true,
        forcerm: true,
        ..options
    };
    let context = bollard::body_full(context.into());
    let mut output = engine.client.build_image(options, None, Some(context));
    while let Some(piece) = output.next().await {
        let piece = piece.map_err(engine.failed(&format!("build {name}")))?;
        let pulling = piece.status.map(|status| status + "\n");
        let text = piece.stream.or(pulling).unwrap_or_default();
        report(BuildProgress::Printed(&text));
    }
    report(BuildProgress::Built(name));
    Ok(())
}

/// Returns the build arguments: the base image, the guest's version and the user's proxy variables.
/// Docker keeps the proxy variables out of an image's history.
fn build_arguments(base: Option<&str>) -> HashMap<String, String> {
    let proxies = ["http_proxy", "https_proxy", "no_proxy"].into_iter();
    let proxies = proxies.flat_map(|name| [name.to_owned(), name.to_uppercase()]);
    let proxies = proxies.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
    let base = base.map(|base| ("BASE".into(), base.into()));
    let version = ("FTL_GUEST_VERSION".into(), guest_version());
    proxies.chain(base).chain([version]).collect()
}

/// Returns the build context, as a tar archive.
fn context(dockerfile: &str, company_ca: &[u8]) -> io::Result<Vec<u8>> {
    let mut files: Vec<(String, &[u8])> = sources();
    files.push(("Dockerfile".into(), dockerfile.as_bytes()));
    if !company_ca.is_empty() {
        files.push(("company-ca.crt".into(), company_ca));
    }
    pack(files)
}

fn pack(files: Vec<(String, &[u8])>) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = super::archive::header(tar::EntryType::Regular, 0o644, 0);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, Path::new(&path), content)?;
    }
    archive.into_inner()
}
