//! Takes files out of an image, for a back end that runs them somewhere else.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;

use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{CreateContainerOptions, DownloadFromContainerOptions};
use futures_util::StreamExt;

use super::endpoint::Endpoint;
use super::engine::with_engine;
use super::image::Image;
use super::{Result, SandboxError};

/// Returns the image of this name. Fails if the engine lacks it.
pub fn find(name: &str) -> Result<Image> {
    with_engine(Endpoint::find()?, async |engine| {
        Image::require(engine, Some(name)).await
    })
}

/// Returns a tar archive of `path` in `image`, or of all of it, as a file in `scratch` with no name.
pub fn archive(image: &Image, path: Option<&str>, scratch: &Path) -> Result<File> {
    with_engine(Endpoint::find()?, async |engine| {
        let mut file = tempfile::tempfile_in(scratch).map_err(SandboxError::storage(scratch))?;
        let job = format!("export {}", image.name);
        let never_started = ContainerCreateBody {
            image: Some(image.id.clone()),
            entrypoint: Some(vec!["none".into()]),
            network_disabled: Some(true),
            ..Default::default()
        };
        let client = engine.for_upload();
        let created = client.create_container(None::<CreateContainerOptions>, never_started);
        let container = created.await.map_err(engine.failed(&job))?.id;
        let mut pieces = match path {
            None => client.export_container(&container).boxed_local(),
            Some(path) => {
                let options = Some(DownloadFromContainerOptions { path: path.into() });
                let pieces = client.download_from_container(&container, options);
                pieces.boxed_local()
            }
        };
        let copy = async {
            while let Some(piece) = pieces.next().await {
                let piece = piece.map_err(engine.failed(&job))?;
                file.write_all(&piece)
                    .map_err(SandboxError::storage(scratch))?;
            }
            file.rewind().map_err(SandboxError::storage(scratch))
        };
        let copied = copy.await;
        drop(pieces);
        copied.and(engine.remove_container(&container).await)?;
        Ok(file)
    })
}
