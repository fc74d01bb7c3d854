//! The memory behind arrays, with the version that private derived copies are checked against.

use super::loans::Loans;
use super::memory::Block;
use super::shared_memory::SharedBlock;
use crate::base::context::DeviceKind;
use crate::base::sync::Mutex;
use crate::base::{Context, DType, Layout, Result};
use crate::profiler::{self, Category};
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Keeps memory on a GPU alive.
pub trait GpuMemory: Send + Sync {
    fn has_whole_guards(&self) -> bool {
        true
    }
}

/// That of another library.
impl GpuMemory for Box<dyn Send + Sync> {}

enum Owner {
    Ours(Block),
    /// Memory that other processes may write.
    Shared(SharedBlock),
    /// Memory of another library, which lives until this value is dropped.
    Foreign(#[allow(dead_code)] Box<dyn Send + Sync>),
    /// Host memory that GPUs reach directly.
    Pinned(#[allow(dead_code)] Box<dyn Send + Sync>),
    /// No `View` of it can be made.
    Gpu(Box<dyn GpuMemory>),
    /// There is no memory.
    Absent,
}

/// Which view a derived copy was made from, and a number that tells its forms apart.
pub type DerivedKey = (Layout, usize);

struct Derived {
    key: DerivedKey,
    version: u64,
    bytes: usize,
    value: Arc<dyn Any + Send + Sync>,
}

pub struct Buffer {
    start: *mut u8,
    len: usize,
    context: Context,
    owner: Owner,
    version: AtomicU64,
    /// A raw pointer has left the library, so writes can no longer be seen.
    exposed: AtomicBool,
    profiled: bool,
    derived: Mutex<Vec<Derived>>,
    /// Spares each write the lock.
    has_derived: AtomicBool,
    pub(super) loans: Loans,
}

// SAFETY: the pointer is owned through `owner`, and the engine orders access to what it points at.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// The derived copies of a buffer hold at most this many times its size, or are one copy.
    const DERIVED_BUDGET: usize = 12;

    pub fn new(len: usize, context: Context) -> Result<Self> {
        let buffer = if context.kind == DeviceKind::CpuShared {
            let block = SharedBlock::new(len)?;
            Self::with_owner(block.data(), len, context, Owner::Shared(block))
        } else {
            let block = Block::new(len)?;
            Self::with_owner(block.as_ptr(), len, context, Owner::Ours(block))
        };
        Ok(buffer.counted())
    }

    /// `owner` keeps `len` bytes at `address` on the GPU of `context`.
    pub fn on_gpu(
        address: u64,
        len: usize,
        context: Context,
        owner: impl GpuMemory + 'static,
    ) -> Self {
        let start = std::ptr::without_provenance_mut(address as usize);
        Self::with_owner(start, len, context, Owner::Gpu(Box::new(owner))).counted()
    }

    pub fn absent() -> Self {
        Self::with_owner(std::ptr::dangling_mut(), 0, Context::CPU, Owner::Absent)
    }

    pub fn is_absent(&self) -> bool {
        matches!(self.owner, Owner::Absent)
    }

    fn counted(mut self) -> Self {
        if profiler::is_recording(Category::Memory) {
            self.profiled = true;
            profiler::memory_changed(self.context, self.len as i64);
        }
        self
    }

    pub fn is_on_host(&self) -> bool {
        !matches!(self.owner, Owner::Gpu(_))
    }

    pub fn has_whole_guards(&self) -> bool {
        match &self.owner {
            Owner::Ours(block) => block.has_whole_guards(),
            Owner::Gpu(memory) => memory.has_whole_guards(),
            Owner::Shared(_) | Owner::Foreign(_) | Owner::Pinned(_) | Owner::Absent => true,
        }
    }

    pub fn address(&self) -> usize {
        self.start.addr()
    }

    /// Whether every element of the layout lies inside.
    pub fn holds(&self, dtype: DType, layout: &Layout) -> bool {
        let (low, high) = layout.span();
        low == high || low >= 0 && high as usize * dtype.size() <= self.len
    }

    /// The addresses that a layout's elements lie between.
    pub fn reach(&self, dtype: DType, layout: &Layout) -> std::ops::Range<usize> {
        let (low, high) = layout.span();
        self.address() + low as usize * dtype.size()..self.address() + high as usize * dtype.size()
    }

    pub fn shared(block: SharedBlock) -> Self {
        let context = Context { kind: DeviceKind::CpuShared, id: 0 };
        Self::with_owner(block.data(), block.data_len(), context, Owner::Shared(block))
    }

    pub fn shared_block(&self) -> Option<&SharedBlock> {
        if let Owner::Shared(block) = &self.owner { Some(block) } else { None }
    }

    /// # Safety
    /// `len` bytes at `start` must stay valid, and aligned for their dtype, until `owner` is dropped.
    pub unsafe fn foreign(
        start: *mut u8,
        len: usize,
        context: Context,
        owner: Box<dyn Send + Sync>,
    ) -> Self {
        Self::with_owner(start, len, context, Owner::Foreign(owner))
    }

    /// # Safety
    /// As for `foreign`.
    pub unsafe fn pinned(
        start: *mut u8,
        len: usize,
        context: Context,
        owner: Box<dyn Send + Sync>,
    ) -> Self {
        Self::with_owner(start, len, context, Owner::Pinned(owner)).counted()
    }

    pub fn is_pinned(&self) -> bool {
        matches!(self.owner, Owner::Pinned(_))
    }

    fn with_owner(start: *mut u8, len: usize, context: Context, owner: Owner) -> Self {
        let exposed = AtomicBool::new(!matches!(owner, Owner::Ours(_)));
        let (version, derived, has_derived, loans) = Default::default();
        Self {
            start,
            len,
            context,
            owner,
            version,
            exposed,
            profiled: false,
            derived,
            has_derived,
            loans,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn context(&self) -> Context {
        self.context
    }

    pub(super) fn for_reading(&self) -> *const u8 {
        self.start
    }

    /// Every write starts here, so none can leave a derived copy looking current.
    pub(super) fn for_writing(&self) -> *mut u8 {
        self.version.fetch_add(1, Relaxed);
        self.forget_derived();
        self.start
    }

    /// Weights that are trained from now on would otherwise keep their old copies for good.
    pub fn forget_derived(&self) {
        if self.has_derived.load(Relaxed) && self.has_derived.swap(false, Relaxed) {
            self.derived.lock().clear();
        }
    }

    /// The pointer for foreign code, which may write through it at any time from now on.
    pub fn expose(&self) -> *mut u8 {
        self.exposed.store(true, Relaxed);
        self.derived.lock().clear();
        self.start
    }

    /// Whether it is sure that nobody has given it a value.
    pub fn is_blank(&self) -> bool {
        matches!(self.owner, Owner::Ours(_))
            && self.version.load(Relaxed) == 0
            && !self.exposed.load(Relaxed)
    }

    /// If it still holds the zeros that the system gave, makes those its value, and says so.
    pub fn keep_fresh_zeros(&self) -> bool {
        let is_fresh = matches!(&self.owner, Owner::Ours(block) if block.is_fresh());
        is_fresh && self.is_blank() && self.version.fetch_add(1, Relaxed) == 0
    }

    /// A number that each write changes, or nothing if writes cannot be seen.
    pub fn version(&self) -> Option<u64> {
        (!self.exposed.load(Relaxed)).then(|| self.version.load(Relaxed))
    }

    /// A private copy in another form, such as packed weights, made again after each write.
    /// `make` also returns its size in bytes.
    pub fn derived<T: Any + Send + Sync>(
        &self,
        key: DerivedKey,
        make: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        if self.version().is_none() {
            return Ok(Arc::new(make()?.0));
        }
        // Held while making it, so that threads that miss together make one copy between them.
        let mut copies = self.derived.lock();
        if let Some(found) = self.find_among(&copies, &key) {
            return Ok(found);
        }
        let (value, bytes) = make()?;
        let value = Arc::new(value);
        self.keep_among(&mut copies, key, value.clone(), bytes);
        Ok(value)
    }

    /// What `keep_derived` was given since the last write.
    pub fn find_derived<T: Any + Send + Sync>(&self, key: &DerivedKey) -> Option<Arc<T>> {
        self.find_among(&self.derived.lock(), key)
    }

    /// For a copy that is made with no lock held. It must not refer to this buffer.
    pub fn keep_derived(&self, key: DerivedKey, value: Arc<dyn Any + Send + Sync>, bytes: usize) {
        self.keep_among(&mut self.derived.lock(), key, value, bytes);
    }

    fn find_among<T: Any + Send + Sync>(
        &self,
        copies: &[Derived],
        key: &DerivedKey,
    ) -> Option<Arc<T>> {
        let version = self.version()?;
        let mut current = copies.iter().filter(|copy| copy.version == version && copy.key == *key);
        current.find_map(|copy| copy.value.clone().downcast().ok())
    }

    fn keep_among(
        &self,
        copies: &mut Vec<Derived>,
        key: DerivedKey,
        value: Arc<dyn Any + Send + Sync>,
        bytes: usize,
    ) {
        let Some(version) = self.version() else { return };
        copies.retain(|copy| copy.version == version && copy.key != key);
        let held = |copies: &[Derived]| copies.iter().map(|copy| copy.bytes).sum::<usize>();
        while !copies.is_empty() && held(copies) + bytes > Self::DERIVED_BUDGET * self.len {
            copies.remove(0);
        }
        copies.push(Derived { key, version, bytes, value });
        self.has_derived.store(true, Relaxed);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.profiled {
            profiler::memory_changed(self.context, -(self.len as i64));
        }
    }
}
