//! Moves many short runs of float32 at once, as broadcasting along a short axis or slicing one gives.

use crate::cpu::simd::vectorized;
use crate::cpu::transpose::Transposition;
use crate::cpu::view::Ptr;

/// Longer runs are worth a call each.
const SHORT: usize = 64;

/// Evenly spaced runs of a view, which follow each other in a block.
#[derive(Clone, Copy)]
pub(super) struct Patch {
    /// The elements of the block before it.
    pub done: usize,
    /// Where it starts in the view.
    pub position: isize,
    pub rows: usize,
    pub row_stride: isize,
    /// The elements in a run.
    pub count: usize,
    pub stride: isize,
}

impl Patch {
    fn is_transposed(self) -> bool {
        self.row_stride == 1 && self.stride.abs() > 1 && self.rows.min(self.count) > 1
    }

    /// Returns false if it has no faster way than run by run.
    ///
    /// # Safety
    /// The patch must be readable at `from`, and all its elements writable at `to`.
    #[inline(always)]
    pub unsafe fn gather_floats(self, from: Ptr<f32>, to: Ptr<f32>) -> bool {
        let Self { rows, count: columns, stride, .. } = self;
        // SAFETY: by the contract above.
        unsafe {
            if self.is_transposed() {
                Transposition {
                    to,
                    to_stride: columns as isize,
                    from,
                    from_stride: stride,
                    rows,
                    columns,
                }
                .run();
            } else if rows > 1 && columns <= SHORT && matches!(stride, 0 | 1) {
                gather_runs(self, from, to);
            } else {
                return false;
            }
        }
        true
    }

    /// The reverse of `gather_floats`.
    ///
    /// # Safety
    /// All its elements must be readable at `from`, and the patch be this thread's alone at `to`.
    #[inline(always)]
    pub unsafe fn scatter_floats(self, from: Ptr<f32>, to: Ptr<f32>) -> bool {
        let is_short = self.rows > 1 && self.count <= SHORT && self.stride == 1;
        if is_short {
            // SAFETY: by the contract above.
            unsafe { scatter_runs(self, from, to) };
        }
        is_short
    }
}

vectorized! {
    /// # Safety
    /// As for `Patch::gather_floats`. The stride is 0 or 1.
    unsafe fn gather_runs<V>(patch: Patch, from: Ptr<f32>, to: Ptr<f32>) {
        let Patch { rows, row_stride, count, .. } = patch;
        // A whole vector is stored where the next rows will overwrite what is too much.
        let roomy = rows.saturating_sub(V::LANES.div_ceil(count));
        macro_rules! each {
            (|$from:ident, $left:ident| $load:expr) => {{
                let mut row = 0;
                while count <= V::LANES && row < roomy {
                    let ($from, $left) = (from.offset(row as isize * row_stride), count);
                    $load.store(to.at(row * count).get());
                    row += 1;
                }
                for row in row..rows {
                    let (start, mut at) = (from.offset(row as isize * row_stride), 0);
                    while at < count {
                        let ($from, $left) = (start.offset(at as isize * patch.stride), count - at);
                        let room = if row < roomy { V::LANES } else { count - at };
                        $load.store_up_to(to.at(row * count + at).get(), room);
                        at += V::LANES;
                    }
                }
            }};
        }
        // SAFETY: by the contract above.
        unsafe {
            match patch.stride {
                0 => each!(|from, _left| V::splat(*from.get())),
                _ => each!(|from, left| V::load_up_to(from.get(), left)),
            }
        }
    }
}

vectorized! {
    /// # Safety
    /// As for `Patch::scatter_floats`. The stride is 1.
    unsafe fn scatter_runs<V>(patch: Patch, from: Ptr<f32>, to: Ptr<f32>) {
        for at in (0..patch.count).step_by(V::LANES) {
            for row in 0..patch.rows {
                let (from, to) = (from.at(row * patch.count + at), to.offset(row as isize * patch.row_stride).at(at));
                // SAFETY: by the contract above.
                unsafe { V::load_up_to(from.get(), patch.count - at).store_up_to(to.get(), patch.count - at) };
            }
        }
    }
}
