//! Keeps a command alive only under a grant, whatever its source.
//!
//! Two processes share the job. The supervisor follows the grant; its child, the keeper, is the command's parent and
//! holds the deadlines. If either is killed or frozen, the other still stops the command in time.

mod deadlines;
mod grant_file;
pub mod keeper;
mod signals;
mod supervisor;
pub mod tree;

pub use deadlines::grace_within;
pub use grant_file::GrantFile;
pub use keeper::Ended;
pub use supervisor::Supervisor;
