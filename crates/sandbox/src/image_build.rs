//! What `ftl setup` asks of a back end that uses images, and what it hears back.

/// How to build. A base or a target that is not given stays as it was in the last build.
#[derive(Default)]
pub struct BuildOptions {
    pub base: Option<String>,
    pub target: Option<String>,
    /// More root certificates, in PEM.
    pub company_ca: Vec<u8>,
    /// The network of the build's containers.
    pub network: Option<String>,
    /// Builds even a current image, and reuses no step.
    pub rebuild: bool,
}

/// One step of a build. Each but `Printed` holds the name of an image.
pub enum BuildProgress<'a> {
    Current(&'a str),
    Started(&'a str),
    /// A piece of the builder's output.
    Printed(&'a str),
    Built(&'a str),
}
