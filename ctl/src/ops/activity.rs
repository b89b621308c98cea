//! How a worker learns that its command has called us, and so is not hung.

use std::fs::File;
use std::time::SystemTime;

/// Names a file whose time of change is that of the attempt's last call.
pub const ACTIVITY_VARIABLE: &str = "HARNESS_ACTIVITY_FILE";

/// A sandbox may forbid this. The host's own output then shows that it is alive.
pub fn note_call() {
    let file = std::env::var_os(ACTIVITY_VARIABLE).and_then(|path| File::options().append(true).open(path).ok());
    file.iter().for_each(|file| drop(file.set_modified(SystemTime::now())));
}
