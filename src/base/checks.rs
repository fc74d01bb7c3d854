//! `REMX_CHECK`, which trades speed for finding a fault at the operator that causes it.

use super::settings;
use once_cell::sync::Lazy;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checks {
    Off,
    /// Each task runs at once and unfused, and host buffers have guard zones.
    Faults,
    /// An operator must not make a NaN or an infinity from finite inputs either.
    Numbers,
}

impl std::str::FromStr for Checks {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "0" => Ok(Self::Off),
            "1" => Ok(Self::Faults),
            "nan" => Ok(Self::Numbers),
            _ => Err(()),
        }
    }
}

impl Checks {
    pub fn level() -> Self {
        static LEVEL: Lazy<Checks> =
            Lazy::new(|| settings::get("REMX_CHECK").unwrap_or(Checks::Off));
        *LEVEL
    }

    pub fn are_on() -> bool {
        Self::level() > Self::Off
    }
}
