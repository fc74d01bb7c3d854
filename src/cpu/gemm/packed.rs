//! The right-hand side of a product, rearranged for the micro-kernel.

use crate::base::{Context, DType, Layout, Result};
use crate::cpu::simd::vectorized;
use crate::cpu::view::Ptr;
use crate::cpu::{Buffer, View, copy, simd};
use crate::engine::parallel_ranges;
use once_cell::sync::{Lazy, OnceCell};

/// The most vectors in a row of a tile: six such rows, and their operands, fill the registers.
/// AVX-512 and NEON have 32 of those, and the others 16.
pub const fn panel_vectors(lanes: usize) -> usize {
    if lanes == 16 || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

static ZERO: Lazy<Buffer> = Lazy::new(|| {
    static VALUE: f32 = 0.0;
    // SAFETY: the value is static, and this buffer is only ever read.
    unsafe { Buffer::foreign((&raw const VALUE).cast_mut().cast(), 4, Context::CPU, Box::new(())) }
});

/// Matrices of `depth` by `columns`, each cut into panels of whole columns. A panel is row-major.
/// The last is only as many vectors wide as it needs, and is padded with zeros.
pub struct Packed {
    buffer: Buffer,
    pub batches: usize,
    pub columns: usize,
    pub depth: usize,
    is_finite: OnceCell<bool>,
}

impl Packed {
    pub fn panel_width() -> usize {
        let lanes = simd::isa().lanes();
        lanes * panel_vectors(lanes)
    }

    /// `source` is float32 `[batch, N, K...]` with any strides. Its trailing axes make up the depth.
    pub fn new(source: View) -> Result<Self> {
        let packed = Self::unfilled(
            source.shape()[0],
            source.shape()[1],
            source.shape()[2..].iter().product(),
        )?;
        packed.fill(0, source);
        Ok(packed)
    }

    pub fn unfilled(batches: usize, columns: usize, depth: usize) -> Result<Self> {
        let shape = [batches, columns.next_multiple_of(simd::isa().lanes()), depth];
        let buffer =
            Buffer::new(crate::base::shape::byte_count(&shape, DType::F32)?, Context::CPU)?;
        Ok(Self { buffer, batches, columns, depth, is_finite: OnceCell::new() })
    }

    /// Fills the columns from `first`, which starts a panel, up to the end of a panel or the matrix.
    pub fn fill(&self, first: usize, source: View) {
        let (width, count) = (Self::panel_width(), source.shape()[1]);
        let whole = count / width * width;
        assert!(first.is_multiple_of(width) && (whole == count || first + count == self.columns));
        let place = |column: usize, panels: usize, filled: usize, width: usize| {
            let mut target =
                Layout::plain(&[&[self.batches, panels], &source.shape()[2..], &[width]].concat());
            (target.offset, target.strides[0]) = (column * self.depth, self.batch_len() as isize);
            let last = target.shape.len() - 1;
            let padding = target.slice(last, filled, width - filled, 1);
            let mut from =
                source.layout().slice(1, column - first, panels * filled, 1).insert_axis(1);
            (from.shape[1], from.strides[1], from.shape[2]) =
                (panels, from.strides[2] * filled as isize, filled);
            let target = target.slice(last, 0, filled, 1).move_axis(last, 2);
            copy::copy(
                View::new(&self.buffer, DType::F32, &target),
                View::new(source.buffer(), source.dtype(), &from),
            );
            if filled < width {
                let zero = Layout::plain(&[])
                    .broadcast_to(&padding.shape)
                    .expect("a scalar fits any shape");
                copy::copy(
                    View::new(&self.buffer, DType::F32, &padding),
                    View::new(&ZERO, DType::F32, &zero),
                );
            }
        };
        place(first, whole / width, width, width);
        if whole < count {
            place(
                first + whole,
                1,
                count - whole,
                (count - whole).next_multiple_of(simd::isa().lanes()),
            );
        }
    }

    /// For weights that are kept. A subnormal one would slow every product that it is part of.
    pub fn without_subnormals(self) -> Self {
        let all = Ptr(self.buffer.for_writing().cast::<f32>());
        parallel_ranges(self.batches * self.batch_len(), 1, &|part| {
            // SAFETY: the buffer is filled and this value's own, and each part is one thread's.
            flush_subnormals(unsafe { all.at(part.start).slice_mut(part.len()) })
        });
        self
    }

    /// Ask only once it is filled.
    pub(super) fn is_finite(&self) -> bool {
        // SAFETY: the buffer holds so many floats.
        let all = || unsafe { self.panel(0, 0).slice(self.batches * self.batch_len()) };
        *self.is_finite.get_or_init(|| are_finite(all()))
    }

    fn batch_len(&self) -> usize {
        self.columns.next_multiple_of(simd::isa().lanes()) * self.depth
    }

    pub fn byte_len(&self) -> usize {
        self.buffer.len()
    }

    /// The start of the panel whose first column is `column`.
    pub(in crate::cpu) fn panel(&self, batch: usize, column: usize) -> Ptr<f32> {
        Ptr(self.buffer.for_reading().cast::<f32>().cast_mut())
            .at(batch * self.batch_len() + column * self.depth)
    }
}

vectorized! {
    pub fn flush_subnormals<V>(values: &mut [f32]) {
        for values in values.chunks_mut(V::LANES) {
            V::read(values).without_subnormals().write(values);
        }
    }
}

vectorized! {
    pub(super) fn are_finite<V>(values: &[f32]) -> bool {
        // Zero times a number is NaN unless that is finite.
        let (mut sums, mut fours) = ([V::zero(); 4], values.chunks_exact(4 * V::LANES));
        for four in &mut fours {
            for (i, sum) in sums.iter_mut().enumerate() {
                *sum = V::read(&four[i * V::LANES..]).mul_add(V::zero(), *sum);
            }
        }
        (sums[0] + sums[1] + sums[2] + sums[3]).nonzero_lanes() == 0
            && fours.remainder().iter().all(|value| value.is_finite())
    }
}
