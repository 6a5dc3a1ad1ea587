//! `ftl setup`: finds a back end that works here, and builds the images that it lacks.

use std::path::Path;

use ftl_core::domain::choice::SandboxOptions;
use ftl_core::domain::text;
use ftl_sandbox::SandboxError;
use ftl_sandbox::backend::{self, SandboxBackend};

use super::surroundings::Surroundings;
use crate::flow::{Failure, Result};

pub use ftl_sandbox::{BuildOptions, BuildProgress};

const MAX_CA_BYTES: u64 = 4 << 20;

/// The back end that tasks will use. It may still lack its images.
pub struct ChosenBackend {
    /// What was found, worded to follow "Sandbox:".
    pub description: String,
    backend: &'static dyn SandboxBackend,
    options: SandboxOptions,
}

/// Returns the first allowed back end that is installed. `wants_image` is true if the user gave a
/// flag that only a back end with images can follow.
pub fn find_sandbox(mut options: SandboxOptions, wants_image: bool) -> Result<ChosenBackend> {
    if wants_image {
        options.backend = backend::for_image(options.backend).name();
    }
    let found = backend::first_that_works(&options, |candidate| {
        Ok(ChosenBackend {
            description: candidate.check_installed(&options)?,
            backend: candidate,
            options: options.clone(),
        })
    });
    Ok(found?)
}

impl ChosenBackend {
    pub fn uses_image(&self) -> bool {
        self.backend.capabilities().uses_image
    }

    /// Builds what is missing or out of date, and then checks that tasks can start.
    pub fn build_images(
        &self,
        build: &BuildOptions,
        report: &mut dyn FnMut(BuildProgress),
    ) -> Result<()> {
        let built = self.backend.build_images(&self.options, build, report);
        built.map_err(|error| match error {
            SandboxError::Unavailable { problem, .. } if problem.contains("could not build") => {
                Failure::not_ready(problem)
                    .hint("if the base image cannot be pulled, name another with --base")
                    .hint("if a proxy inspects TLS, give its certificate with --ca")
                    .hint("if the build reaches no network, try --build-network host")
            }
            other => other.into(),
        })?;
        self.backend.probe(&self.options, None)?;
        Ok(())
    }
}

/// Returns the root certificates that a build trusts besides Debian's. They come from `file`, or
/// else from `network.extra_ca`, or else from `SSL_CERT_FILE`.
pub fn company_ca(here: &Surroundings, file: Option<&Path>) -> Result<Vec<u8>> {
    let from_environment = std::env::var_os("SSL_CERT_FILE").filter(|name| !name.is_empty());
    match (file, from_environment) {
        (Some(file), _) => certificates(&read(file)?, &file.display().to_string()),
        _ if !here.config().extra_ca.is_empty() => {
            certificates(&here.config().extra_ca, "`network.extra_ca`")
        }
        (_, Some(file)) => certificates(&read(file.as_ref())?, "the file in SSL_CERT_FILE"),
        _ => Ok(Vec::new()),
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    use std::io::Read;
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(file).and_then(|f| f.take(MAX_CA_BYTES + 1).read_to_end(&mut bytes));
    match read {
        Ok(length) if length as u64 <= MAX_CA_BYTES => Ok(bytes),
        Ok(_) => Err(Failure::usage(format!(
            "{} is over the limit of 4 MiB",
            file.display()
        ))),
        Err(error) => Err(Failure::usage(format!(
            "cannot read {}: {error}",
            file.display()
        ))),
    }
}

/// Returns only the certificates in `bytes`, since a private key in the same file would end up in
/// the sandbox.
fn certificates(bytes: &[u8], source: &str) -> Result<Vec<u8>> {
    let mut found = pem::parse_many(text::decode(bytes).as_bytes()).unwrap_or_default();
    found.retain(|block| block.tag() == "CERTIFICATE");
    if found.is_empty() {
        return Err(
            Failure::usage(format!("{source} holds no certificate in PEM form"))
                .hint("`openssl x509 -inform der -in FILE` converts one"),
        );
    }
    let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let blocks = found.iter().map(|block| pem::encode_config(block, style));
    Ok(blocks.collect::<String>().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_certificates_of_a_file_enter_an_image() {
        let block = |tag| pem::encode(&pem::Pem::new(tag, "made up"));
        let file = format!("\u{feff}{}{}", block("CERTIFICATE"), block("PRIVATE KEY"));
        let kept = certificates(file.as_bytes(), "it").unwrap();
        assert_eq!(kept, block("CERTIFICATE").replace('\r', "").as_bytes());
        assert!(certificates(block("PRIVATE KEY").as_bytes(), "it").is_err());
    }
}
