//! A user's login to an OpenID Connect issuer. `kubectl-nsscache` and `nsscache-ssh` keep its tokens in one
//! file, so one sign-in serves both.

mod browser;
mod flows;
mod provider;
mod session;
mod settings;
mod store;
mod terminal;

pub use session::{Session, Token, now};
pub use settings::{Settings, secure, whole};
pub use store::{lock_file, make_private_folder, write_private};
pub use terminal::{end, tell};
