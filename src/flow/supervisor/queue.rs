//! Queues of turns, kept as locked files so that they need no daemon.
//!
//! Each turn holds a ticket in its task's queue from its start until its tests have ended. A ticket
//! is the file `running/QUEUE.NUMBER.v1.lock` in `$FTL_HOME`, and counts only while it is locked.
//! So a process that is killed gives up its place at once.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;

use ftl_core::domain::folder::create_private;
use ftl_core::domain::io_error::IoContext;

use crate::config::home::Home;
use crate::flow::Result;

/// The queue of all the turns that `max_running` limits. Every other queue has a task's id as its
/// name.
pub const MACHINE: &str = "machine";
const ENDING: &str = ".v1.lock";
/// The file that each open `ftl watch` has locked.
const WATCHERS: &str = "watchers";
/// A turn looks for a free place this often if it is next, and less often the further back it is.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A place in a queue, whose holder may have ended.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Nanoseconds since 1970, when the place was taken.
    pub number: u64,
    pub queue: String,
    file: PathBuf,
}

/// This process's own place in a queue. Dropping it gives the place up.
pub struct Ticket {
    pub place: Place,
    home: Home,
    _lock: File,
}

impl Place {
    /// The path of the holder's control socket.
    pub fn socket(&self) -> PathBuf {
        self.file.with_extension("sock")
    }

    pub fn taken_at(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.number)
    }

    pub fn is_held(&self) -> bool {
        let is_locked =
            |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        File::open(&self.file).is_ok_and(is_locked)
    }

    /// Resolves once the holder has ended.
    pub async fn released(&self) {
        let (sender, released) = oneshot::channel::<()>();
        let file = self.file.clone();
        std::thread::spawn(move || {
            let _sender = sender;
            while File::open(&file)
                .and_then(|file| file.lock_shared())
                .is_err_and(|error| error.kind() == io::ErrorKind::Interrupted)
            {}
        });
        let _ = released.await;
    }

    fn remove(&self) {
        // What cannot be removed counts for nothing, since it is not locked.
        let _ = fs::remove_file(self.socket());
        let _ = fs::remove_file(&self.file);
    }
}

impl Ticket {
    /// Takes the last place in `queue`.
    pub fn take(home: &Home, queue: &str) -> Result<Self> {
        let folder = home.running();
        let _folder_lock = lock_folder(home).at(&folder)?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut number = now.as_nanos() as u64;
        for place in listed(home).iter().filter(|place| place.queue == queue) {
            // The clock may have been set back.
            number = number.max(place.number.saturating_add(1));
            if !place.is_held() {
                place.remove();
            }
        }
        let file = folder.join(format!("{queue}.{number}{ENDING}"));
        let _lock = File::create_new(&file).at(&file)?;
        _lock.lock().at(&file)?;
        let queue = queue.into();
        Ok(Self {
            place: Place {
                number,
                queue,
                file,
            },
            home: home.clone(),
            _lock,
        })
    }

    /// Returns the held places before this one, first place first.
    pub fn ahead(&self) -> Vec<Place> {
        let mut places = held_in(&self.home, &self.place.queue);
        places.retain(|place| *place < self.place);
        places
    }

    pub fn is_last(&self) -> bool {
        held_in(&self.home, &self.place.queue).last() == Some(&self.place)
    }

    /// Resolves once fewer than `room` places are ahead of this one.
    pub async fn among_first(&self, room: usize) {
        while let Some(excess) = self.ahead().len().checked_sub(room) {
            let interval = POLL_INTERVAL.saturating_mul(excess as u32 + 1);
            tokio::time::sleep(interval.min(LONGEST_POLL_INTERVAL)).await;
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.place.remove();
    }
}

/// Returns the held places of every queue, oldest first.
pub fn held(home: &Home) -> Vec<Place> {
    let mut places = listed(home);
    places.retain(Place::is_held);
    places
}

/// Returns the held places of one queue, first place first.
pub fn held_in(home: &Home, queue: &str) -> Vec<Place> {
    let mut places = listed(home);
    places.retain(|place| place.queue == queue && place.is_held());
    places
}

/// Resolves once `queue` is empty.
pub async fn emptied(home: &Home, queue: &str) {
    while let Some(last) = held_in(home, queue).pop() {
        last.released().await;
    }
}

/// Removes the files that killed processes have left.
pub fn remove_abandoned(home: &Home) {
    if home.running().exists()
        && let Ok(_folder_lock) = lock_folder(home)
    {
        let abandoned = listed(home).into_iter().filter(|place| !place.is_held());
        abandoned.for_each(|place| place.remove());
    }
}

/// Tells supervisors that someone can answer their questions, until the result is dropped.
pub fn announce_watcher(home: &Home) -> Result<File> {
    let path = home.running().join(WATCHERS);
    let file = create_private(&home.running()).and_then(|()| File::create(&path));
    let file = file.at(&path)?;
    file.lock_shared().at(&path)?;
    Ok(file)
}

pub fn has_watcher(home: &Home) -> bool {
    File::open(home.running().join(WATCHERS)).is_ok_and(|file| file.try_lock().is_err())
}

/// Takes the lock that guards a ticket between its creation and its own lock.
fn lock_folder(home: &Home) -> io::Result<File> {
    create_private(&home.running())?;
    let folder = File::open(home.running())?;
    folder.lock()?;
    Ok(folder)
}

fn listed(home: &Home) -> Vec<Place> {
    let parse = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (queue, number) = name.to_str()?.strip_suffix(ENDING)?.split_once('.')?;
        Some(Place {
            number: number.parse().ok()?,
            queue: queue.into(),
            file: entry.path(),
        })
    };
    let entries = fs::read_dir(home.running()).into_iter().flatten().flatten();
    let mut places: Vec<_> = entries.filter_map(parse).collect();
    places.sort();
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_are_in_order_and_count_only_while_held() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::at(folder.path()).unwrap();
        let [first, second, third] = [(); 3].map(|()| Ticket::take(&home, "one").unwrap());
        let other = Ticket::take(&home, "other").unwrap();
        assert!(third.ahead() == [first.place.clone(), second.place.clone()]);
        assert!(other.ahead().is_empty() && third.is_last() && !second.is_last());

        // A killed process leaves its file, but not its lock.
        let abandoned = first.place.file.clone();
        drop(first);
        fs::write(&abandoned, "").unwrap();
        assert!(second.ahead().is_empty());
        remove_abandoned(&home);
        assert!(!abandoned.exists() && second.place.is_held());
    }
}
