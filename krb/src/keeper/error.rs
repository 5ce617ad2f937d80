//! Why the keeper does not meet a request.

pub enum RequestError {
    Refused(String),
    /// The keeper cannot tell now, and the caller should ask again.
    Unavailable(anyhow::Error),
}

impl RequestError {
    pub fn message(&self) -> String {
        match self {
            Self::Refused(why) => why.clone(),
            Self::Unavailable(error) => format!("{error:#}"),
        }
    }
}

impl From<anyhow::Error> for RequestError {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(error)
    }
}

pub fn refuse<T>(why: impl Into<String>) -> Result<T, RequestError> {
    Err(RequestError::Refused(why.into()))
}
