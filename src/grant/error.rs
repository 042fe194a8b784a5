/// Why a call gave no answer. A lock that is held by another, or lost, is a result and not an error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A name, duration or setting is not valid. Nothing was sent.
    #[error("{0}")]
    Invalid(String),
    /// The server said no, and will again until credentials or settings change.
    #[error("{0}")]
    Refused(String),
    /// No answer came in time. The call may or may not have taken effect.
    #[error("{0}")]
    Unavailable(String),
}

/// The result of a call to Holdfast.
pub type Result<T, E = Error> = std::result::Result<T, E>;
