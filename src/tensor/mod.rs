//! Device-neutral primitives over strided views: the only door to the kernels.
//!
//! A primitive is a method of the tensor that it writes: `out.zip(Binary::Add, &a, &b)`. Inputs may
//! have any strides, and must not overlap the output unless the primitive says so. Nothing here
//! waits: callers run inside an engine task that holds the variables.

mod attention;
pub mod backend;
mod compose;
mod conv;
mod derived;
mod elementwise;
mod footprints;
pub mod gpu;
mod host;
mod matmul;
pub mod normalize;
pub mod normalize_gradient;
pub mod order;
pub mod pool;
mod post_ops;
mod quantized;
pub mod random;
pub mod recurrent;
pub mod reduce;
pub mod row_sums;
pub mod runs;
pub mod selection;
mod series;
pub mod shared_memory;
pub mod softmax;
pub mod sparse;
#[cfg(test)]
pub mod tests;

pub use crate::base::formula::{Formula, Operand, Part};
pub use crate::base::math::{Binary, Unary};
pub use crate::cpu::memory::release_idle as release_idle_memory;
pub use crate::cpu::simd::{Isa, isa};
pub use crate::cpu::{Buffer, Lent};
pub use crate::cpu::{elimination, raster};
pub use attention::{Attention, Stage};
pub use compose::{Evaluation, Symbol};
pub use conv::{ConvSpec, Window};
pub use footprints::Footprints;
pub use gpu::Alignment;
pub use matmul::{MatMulSpec, Matrices, Weights};
pub use post_ops::{PostOp, PostOps};
pub use sparse::Stored;

use crate::base::context::DeviceKind;
use crate::base::shape::{byte_count, show};
use crate::base::{Context, DType, Layout, Result, Shape, Signature, ensure};
use crate::cpu::View;
use std::sync::Arc;

/// A view of a buffer. Cloning shares the memory.
#[derive(Clone)]
pub struct Tensor {
    buffer: Arc<Buffer>,
    dtype: DType,
    layout: Layout,
}

impl Tensor {
    /// A plain tensor of unspecified content.
    pub fn empty(shape: &[usize], dtype: DType, context: Context) -> Result<Self> {
        let allocate = match context.kind {
            DeviceKind::Gpu => gpu::allocate,
            DeviceKind::CpuPinned => gpu::allocate_pinned,
            DeviceKind::Cpu | DeviceKind::CpuShared => Buffer::new,
        };
        let buffer = allocate(byte_count(shape, dtype)?, context).map_err(|error| {
            error.within(format_args!("a {dtype} array of shape {}", show(shape)))
        })?;
        Ok(Self::from_buffer(buffer, shape, dtype))
    }

    pub fn from_buffer(buffer: Buffer, shape: &[usize], dtype: DType) -> Self {
        Self { buffer: Arc::new(buffer), dtype, layout: Layout::plain(shape) }
    }

    /// A tensor with no memory, on which views can be tried out. A copy of it is another outline.
    pub fn outline(layout: Layout, dtype: DType) -> Self {
        Self { buffer: Arc::new(Buffer::absent()), dtype, layout }
    }

    /// A plain tensor of unspecified content on the same device, but never in shared or pinned memory.
    pub fn scratch(&self, shape: &[usize], dtype: DType) -> Result<Self> {
        let is_special = self.context().kind == DeviceKind::CpuShared || self.buffer.is_pinned();
        Self::empty(shape, dtype, if is_special { Context::CPU } else { self.context() })
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn rank(&self) -> usize {
        self.layout.shape.len()
    }

    pub fn len(&self) -> usize {
        self.layout.len()
    }

    pub fn byte_len(&self) -> usize {
        self.len() * self.dtype.size()
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn signature(&self) -> Signature {
        Signature::new(self.shape(), self.dtype)
    }

    pub fn context(&self) -> Context {
        self.buffer.context()
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn is_plain(&self) -> bool {
        self.layout.is_plain()
    }

    fn view(&self) -> View<'_> {
        View::new(&self.buffer, self.dtype, &self.layout)
    }

    /// If this is a view inside the plain `source`, the same view of `copy`, which is a plain copy.
    pub fn in_copy_of(&self, source: &Self, copy: &Self) -> Option<Self> {
        let [own, whole] = [self, source].map(|x| x.buffer.reach(x.dtype, &x.layout));
        let is_inside = self.shares_buffer_with(source)
            && self.len() > 0
            && whole.start <= own.start
            && own.end <= whole.end;
        is_inside.then(|| {
            let offset = self.layout.offset - source.layout.offset + copy.layout.offset;
            copy.with_layout(Layout { offset, ..self.layout.clone() })
        })
    }

    pub fn has_whole_guards(&self) -> bool {
        self.buffer.has_whole_guards()
    }

    fn check_inside_buffer(&self) {
        assert!(self.buffer.holds(self.dtype, &self.layout), "a view reaches outside its buffer");
    }

    pub fn shares_buffer_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.buffer, &other.buffer)
    }

    /// Whether the two name the same elements in the same order.
    pub fn is_same_view(&self, other: &Self) -> bool {
        self.shares_buffer_with(other)
            && (self.dtype, self.layout.offset) == (other.dtype, other.layout.offset)
            && self.layout.has_arrangement_of(&other.layout)
    }

    /// The address of the first element, for foreign code that may write through it at any time.
    pub fn expose(&self) -> *mut u8 {
        self.buffer.expose().wrapping_add(self.layout.offset * self.dtype.size())
    }

    /// Another view of the same buffer.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { buffer: self.buffer.clone(), dtype: self.dtype, layout }
    }

    /// Part of this tensor's buffer, from a byte `offset` that suits the dtype.
    pub fn carve(&self, offset: usize, dtype: DType, layout: &Layout) -> Self {
        let layout = Layout { offset: offset / dtype.size(), ..layout.clone() };
        Self { buffer: self.buffer.clone(), dtype, layout }
    }

    pub fn permute(&self, axes: &[usize]) -> Self {
        self.with_layout(self.layout.permute(axes))
    }

    /// The reverse of `permute`.
    pub fn unpermute(&self, axes: &[usize]) -> Self {
        self.permute(&Shape::from_iter((0..axes.len()).map(|axis| reduce::place_of(axis, axes))))
    }

    pub fn move_axis(&self, from: usize, to: usize) -> Self {
        self.with_layout(self.layout.move_axis(from, to))
    }

    /// `count` consecutive positions of `axis`, which must be in range.
    pub fn narrow(&self, axis: usize, start: usize, count: usize) -> Self {
        self.with_layout(self.layout.slice(axis, start, count, 1))
    }

    /// Drops `axis`, keeping position `index` of it.
    pub fn select(&self, axis: usize, index: usize) -> Self {
        self.with_layout(self.layout.select(axis, index))
    }

    pub fn insert_axis(&self, axis: usize) -> Self {
        self.with_layout(self.layout.insert_axis(axis))
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        Ok(self.with_layout(self.layout.broadcast_to(shape)?))
    }

    /// A view where strides allow one, as they do for every plain tensor, and otherwise a copy.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let same_len = shape.iter().product::<usize>() == self.len();
        ensure!(same_len, "cannot reshape {} to {}", show(self.shape()), show(shape));
        match self.layout.reshape(shape) {
            Some(layout) => Ok(self.with_layout(layout)),
            None => Ok(self.copy_as(self.dtype)?.with_layout(Layout::plain(shape))),
        }
    }

    /// Like `reshape`, but a smaller shape takes the first elements.
    pub fn first_elements(&self, shape: &[usize]) -> Result<Self> {
        match shape.iter().product() {
            count if count == self.len() => self.reshape(shape),
            count => self.reshape(&[self.len()])?.narrow(0, 0, count).reshape(shape),
        }
    }

    /// A plain copy.
    pub fn copy_as(&self, dtype: DType) -> Result<Self> {
        if self.buffer.is_absent() {
            return Ok(Self::outline(Layout::plain(self.shape()), dtype));
        }
        let copy = self.scratch(self.shape(), dtype)?;
        copy.assign(self)?;
        Ok(copy)
    }

    /// This tensor if it is plain and of `dtype`, else such a copy.
    pub fn to_plain(&self, dtype: DType) -> Result<Self> {
        if self.dtype == dtype && self.is_plain() { Ok(self.clone()) } else { self.copy_as(dtype) }
    }

    /// This tensor, whatever its strides, if it is of `dtype`, else a plain copy.
    pub fn to_dtype(&self, dtype: DType) -> Result<Self> {
        if self.dtype == dtype { Ok(self.clone()) } else { self.copy_as(dtype) }
    }

    /// Has `fill` write a plain tensor of `dtype`: this one if it is such, else a temporary that is
    /// then copied here.
    pub fn write_through_plain(
        &self,
        dtype: DType,
        fill: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        if self.dtype == dtype && self.is_plain() {
            return fill(self);
        }
        let temporary = self.scratch(self.shape(), dtype)?;
        fill(&temporary)?;
        self.assign(&temporary)
    }
}
