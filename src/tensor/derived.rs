//! Keeps what was computed from some tensors, for as long as none of them is written.
//!
//! The results lie beside the largest source, so they go when that does, and every plan and thread
//! that makes the same computation finds them.

use super::{Buffer, Tensor};
use crate::base::{Layout, Result};
use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// A source as it was. The weak reference keeps its address from being used again.
struct Stamp {
    buffer: Weak<Buffer>,
    layout: Layout,
    version: u64,
}

impl Stamp {
    fn of(source: &Tensor) -> Option<Self> {
        let (buffer, layout) = (Arc::downgrade(&source.buffer), source.layout.clone());
        Some(Self { buffer, layout, version: source.buffer.version()? })
    }

    fn describes(&self, source: &Tensor) -> bool {
        self.buffer.as_ptr() == Arc::as_ptr(&source.buffer)
            && self.layout == source.layout
            && source.buffer.version() == Some(self.version)
    }
}

struct Kept {
    stamps: Vec<Stamp>,
    results: Vec<Tensor>,
    _owner: Arc<dyn Any + Send + Sync>,
}

struct ContentNumber(u64);

impl Tensor {
    /// A number that stays the same only while it is sure that the content does.
    pub fn content_number(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let key = (self.layout.clone(), usize::MAX);
        let known = self.buffer.find_derived::<ContentNumber>(&key).filter(|_| !self.is_on_gpu());
        known.map(|known| known.0).unwrap_or_else(|| {
            let number = NEXT.fetch_add(1, Relaxed);
            self.buffer.keep_derived(key, Arc::new(ContentNumber(number)), 0);
            number
        })
    }

    /// The results of `compute`, which must share no buffer with the sources. Equal computations
    /// have equal fingerprints. `owner` keeps alive whatever the fingerprint has taken the address of.
    pub fn derive<T: Any + Send + Sync>(
        sources: &[&Self],
        (fingerprint, owner): (u64, &Arc<T>),
        compute: impl FnOnce() -> Result<Vec<Self>>,
    ) -> Result<Vec<Self>> {
        let Some(home) = sources.iter().max_by_key(|source| source.len()) else { return compute() };
        let key = (home.layout.clone(), fingerprint as usize);
        if let Some(kept) = home.buffer.find_derived::<Kept>(&key)
            && kept.stamps.len() == sources.len()
            && kept.stamps.iter().zip(sources).all(|(stamp, source)| stamp.describes(source))
        {
            return Ok(kept.results.clone());
        }
        let stamps: Option<Vec<_>> = sources.iter().map(|source| Stamp::of(source)).collect();
        let results = compute()?;
        if let Some(stamps) = stamps {
            let bytes = results.iter().map(|result| result.buffer.len()).sum();
            let kept = Kept { stamps, results: results.clone(), _owner: owner.clone() };
            home.buffer.keep_derived(key, Arc::new(kept), bytes);
        }
        Ok(results)
    }
}
