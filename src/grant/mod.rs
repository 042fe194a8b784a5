//! What every part agrees on: who owns a grant, its token, when it ends, and where grants come from.

mod annotation;
mod bucket;
mod duration;
mod error;
mod holder;
mod moment;
mod owner;
mod source;
mod token;

pub use annotation::GrantNote;
pub use bucket::Bucket;
pub use duration::{Lease, millis, parse_duration, show_duration};
pub use error::{Error, Result};
pub use holder::{Denial, Holder};
pub use moment::Moment;
pub use owner::Owner;
pub use source::{Attempt, Claim, Grant, GrantSource, Parting, Released, Renewal, Report};
pub use token::Token;
