//! The device that an array lives on.

use super::{Result, bail, error};
use std::fmt;
use std::str::FromStr;

/// The discriminants are the codes of the C ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceKind {
    Cpu = 1,
    Gpu = 2,
    CpuPinned = 3,
    CpuShared = 5,
}

const KINDS: [(DeviceKind, &str); 4] = [
    (DeviceKind::Cpu, "cpu"),
    (DeviceKind::Gpu, "gpu"),
    (DeviceKind::CpuPinned, "cpu_pinned"),
    (DeviceKind::CpuShared, "cpu_shared"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    pub kind: DeviceKind,
    pub id: i32,
}

impl Context {
    pub const CPU: Self = Self { kind: DeviceKind::Cpu, id: 0 };

    pub fn gpu(id: i32) -> Self {
        Self { kind: DeviceKind::Gpu, id }
    }

    /// A negative id leaves the choice to the library. DJL names the CPU so.
    fn new(kind: DeviceKind, id: i32) -> Self {
        Self { kind, id: id.max(0) }
    }

    pub fn from_codes(kind: i32, id: i32) -> Result<Self> {
        let found = KINDS.iter().find(|(known, _)| *known as i32 == kind);
        let (kind, _) = found.ok_or_else(|| error!("unknown device type {kind}"))?;
        Ok(Self::new(*kind, id))
    }

    /// Where results go whose inputs are here: pinned and shared memory are only for transfers.
    pub fn for_results(self) -> Self {
        if self.kind == DeviceKind::Gpu { self } else { Self { kind: DeviceKind::Cpu, ..self } }
    }

    pub fn is_gpu(self) -> bool {
        self.kind == DeviceKind::Gpu
    }

    /// Whether one kernel can use the arrays of both.
    pub fn shares_memory_with(self, other: Self) -> bool {
        self == other || !self.is_gpu() && !other.is_gpu()
    }

    /// Where the values of a sparse array of this context lie: only the host has sparse kernels.
    pub fn for_sparse_values(self) -> Self {
        if self.is_gpu() { Self::CPU } else { self.for_results() }
    }
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = KINDS.iter().find(|(kind, _)| *kind == self.kind).map_or("", |(_, name)| name);
        write!(f, "{name}({})", self.id)
    }
}

impl FromStr for Context {
    type Err = super::Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Some((name, id)) = text.trim().strip_suffix(')').and_then(|t| t.split_once('('))
            && let Some(&(kind, _)) = KINDS.iter().find(|(_, known)| *known == name)
            && let Ok(id) = id.trim().parse()
        {
            return Ok(Self::new(kind, id));
        }
        bail!("invalid context '{text}': expected a form such as cpu(0)")
    }
}
