//! The one error type. Its text is part of the ABI: the Python frontend picks the exception class
//! from the word before the first colon.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// `MXNetError`. The others are not its subclasses, so use them only where the original does.
    General,
    Index,
    Type,
    Value,
    NotImplemented,
    /// A caught panic: a bug in this library.
    Internal,
}

impl ErrorKind {
    fn class_name(self) -> &'static str {
        match self {
            Self::General => "MXNetError",
            Self::Index => "IndexError",
            Self::Type => "TypeError",
            Self::Value => "ValueError",
            Self::NotImplemented => "NotImplementedError",
            Self::Internal => "InternalError",
        }
    }
}

/// Cheap to clone, because a failed task hands its error to every dependant.
#[derive(Clone, Debug)]
pub struct Error(Arc<(ErrorKind, String)>);

impl Error {
    #[cold]
    #[inline(never)]
    pub fn new(kind: ErrorKind, message: fmt::Arguments) -> Self {
        Self(Arc::new((kind, message.to_string())))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// Puts the file, operator or argument at fault in front of the message.
    #[cold]
    pub fn within(self, subject: impl fmt::Display) -> Self {
        Self::new(self.kind(), format_args!("{subject}: {}", self.message()))
    }

    /// Names the operator once, though a task that runs at once fails inside the call that made it.
    #[cold]
    pub fn in_operator(self, name: impl fmt::Display) -> Self {
        let subject = format!("Error in operator {name}");
        let rest = self.message().strip_prefix(&subject);
        if rest.is_some_and(|rest| rest.starts_with(':')) { self } else { self.within(subject) }
    }

    #[cold]
    pub fn from_panic(payload: &(dyn Any + Send)) -> Self {
        if let Some(out_of_memory) = payload.downcast_ref::<Self>() {
            return out_of_memory.clone();
        }
        let text = (payload.downcast_ref::<String>().map(String::as_str))
            .or_else(|| payload.downcast_ref::<&str>().copied())
            .unwrap_or("unknown panic");
        Self::new(ErrorKind::Internal, format_args!("a bug in remx: {text}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.kind().class_name(), self.message())
    }
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        error!("{cause}")
    }
}

/// Runs `body`, turning a panic into an error.
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(Error::from_panic(&*payload)))
}

/// `error!("text {x}")` makes an `MXNetError`; `error!(Index: "text")` makes another kind.
macro_rules! make_error {
    ($kind:ident: $($text:tt)+) => {
        $crate::base::Error::new($crate::base::ErrorKind::$kind, format_args!($($text)+))
    };
    ($($text:tt)+) => { $crate::base::error!(General: $($text)+) };
}

macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::base::error!($($error)+)) };
}

macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::base::bail!($($error)+),
        }
    };
}

pub(crate) use {bail, ensure, make_error as error};
