//! Opens the two ends of a control socket. Each end accepts only the user that it runs as.
//!
//! The socket is in a folder of `$FTL_HOME` that only its owner can enter, and that no sandbox sees.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

/// The longest path that a socket's address can hold on every system.
const MAX_ADDRESS_BYTES: usize = 103;

/// Call this from async code.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let (address, _folder) = address_of(path)?;
    let listener = UnixListener::bind(address)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (address, _folder) = address_of(path)?;
    let stream = UnixStream::connect(address).await?;
    if !is_own_user(&stream) {
        return Err(io::Error::other("it belongs to another user"));
    }
    Ok(stream)
}

pub fn is_own_user(stream: &UnixStream) -> bool {
    let own = rustix::process::geteuid().as_raw();
    stream.peer_cred().is_ok_and(|peer| peer.uid() == own)
}

/// Returns a path to the socket that is short enough for an address. A long one goes through an
/// open folder, which must stay open while the address is used.
fn address_of(path: &Path) -> io::Result<(PathBuf, Option<File>)> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name))
            if cfg!(target_os = "linux") && path.as_os_str().len() > MAX_ADDRESS_BYTES =>
        {
            let folder = File::open(folder)?;
            let short = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
            Ok((short.join(name), Some(folder)))
        }
        _ => Ok((path.into(), None)),
    }
}
