//! The one error type: an errno for the kernel, and a message that names the path and the cause.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    errno: i32,
    message: String,
}

impl Error {
    pub fn new(errno: i32, message: impl Display) -> Self {
        Self { errno, message: message.to_string() }
    }

    /// The file holds something that cannot be read.
    pub fn damaged(message: impl Display) -> Self {
        Self::new(libc::EIO, message)
    }

    /// The user typed something that names nothing.
    pub fn bad_name(message: impl Display) -> Self {
        Self::new(libc::ENOENT, message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(libc::EFBIG, message)
    }

    /// An everyday answer, such as a name that does not exist, which is not worth a log line.
    pub fn routine(errno: i32) -> Self {
        Self::new(errno, "")
    }

    pub fn errno(&self) -> i32 {
        self.errno
    }

    pub fn is_routine(&self) -> bool {
        self.message.is_empty()
    }

    /// Whether the same request may succeed although no file changes, so that the error must not be kept.
    pub fn is_transient(&self) -> bool {
        matches!(self.errno, libc::ESTALE | libc::EINTR | libc::EAGAIN | libc::EMFILE | libc::ENFILE | libc::ENOMEM)
    }

    /// Marks a failure as not the file's fault.
    pub fn temporary(self) -> Self {
        self.with_errno(libc::EAGAIN)
    }

    pub fn with_errno(self, errno: i32) -> Self {
        if self.is_transient() { self } else { Self::new(errno, self) }
    }

    /// Says where the error happened.
    pub fn at(self, place: impl Display) -> Self {
        Self::new(self.errno, format_args!("{place}: {self}"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_routine() { nix::errno::Errno::from_raw(self.errno).desc() } else { &self.message })
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => nix::errno::Errno::from_raw(errno).into(),
            None => Self::damaged(error),
        }
    }
}

impl From<nix::errno::Errno> for Error {
    fn from(errno: nix::errno::Errno) -> Self {
        Self::new(errno as i32, errno.desc())
    }
}

/// A codec's cause.
impl From<Cow<'static, str>> for Error {
    fn from(cause: Cow<'static, str>) -> Self {
        Self::damaged(cause)
    }
}

pub trait At<T> {
    /// Says where the error happened.
    fn at(self, place: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for std::result::Result<T, E> {
    fn at(self, place: impl Display) -> Result<T> {
        self.map_err(|error| error.into().at(place))
    }
}

/// A stored name, for messages.
pub fn lossy(name: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(name)
}

/// Escapes control characters, so that a name cannot forge a line or drive a terminal.
pub fn one_line(text: impl Display) -> String {
    let mut line = String::new();
    for c in text.to_string().chars() {
        if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') {
            line.extend(c.escape_default())
        } else {
            line.push(c)
        }
    }
    line
}

/// Turns a panic into an error, so that it costs one request.
pub fn contain_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::damaged("internal error (panic)")))
}

/// The product of `factors`, if it is a valid file size.
pub fn checked_size(factors: impl IntoIterator<Item = u64>) -> Result<u64> {
    let product = factors.into_iter().fold(1, u64::saturating_mul);
    if product <= i64::MAX as u64 { Ok(product) } else { Err(Error::too_large("2^63 bytes or more; select less")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_eio() {
        assert_eq!(contain_panic::<()>(|| panic!("on purpose")).unwrap_err().errno(), libc::EIO);
    }

    #[test]
    fn a_name_cannot_forge_a_line() {
        assert_eq!(one_line("a\nERROR \x1b[0m é"), "a\\nERROR \\u{1b}[0m é");
    }

    #[test]
    fn an_empty_axis_makes_any_shape_empty() {
        assert_eq!(checked_size([u64::MAX, u64::MAX, 0]), Ok(0));
        assert!(checked_size([1 << 32, 1 << 31]).is_err());
    }
}
