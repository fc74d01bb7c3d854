//! Strided convolutions whose kernel is two or three strides wide, such as 4x4 with stride 2.
//!
//! Seen in cells of one stride, with the pixels of a cell as further channels, such a convolution
//! has stride 1 and a 2x2 or 3x3 kernel. So Winograd's method serves it, its transpose and its gradient.

use super::host::winograd_pays_off;
use crate::base::{DType, Layout, Result};
use crate::cpu::conv::Slide;
use crate::cpu::conv::winograd::Square;
use crate::tensor::{PostOp, Tensor, Weights};

/// Both images have their channels last. A convolution takes the fine one to the coarse one.
#[derive(Clone, Copy)]
pub(super) struct Phases<'a> {
    coarse: &'a Tensor,
    fine: &'a Tensor,
    stride: usize,
    /// In cells.
    kernel: usize,
    padding: [usize; 2],
}

impl<'a> Phases<'a> {
    pub fn of(
        coarse: &'a Tensor,
        fine: &'a Tensor,
        slides: &[Slide],
        groups: usize,
    ) -> Option<Self> {
        let &[down @ Slide { kernel, stride, .. }, across] = slides else { return None };
        let is_square = [down.dilation, across.dilation, across.kernel, across.stride]
            == [1, 1, kernel, stride];
        let padding = [usize::try_from(down.padding).ok()?, usize::try_from(across.padding).ok()?];
        let suits = is_square && stride > 1 && [2 * stride, 3 * stride].contains(&kernel);
        let has_channels = groups == 1 && fine.shape()[3] >= 16 && fine.has_packed_kernels();
        (suits && has_channels).then_some(Self {
            coarse,
            fine,
            stride,
            kernel: kernel / stride,
            padding,
        })
    }

    /// The kernel as it moves over `cells`.
    pub fn square(&self) -> Square {
        Square { size: self.kernel, dilation: 1, padding: [0; 2] }
    }

    fn cell_channels(&self) -> usize {
        self.stride * self.stride * self.fine.shape()[3]
    }

    /// For the convolution, and for the gradient of the weights.
    pub fn gathering_pays_off(&self, life: Weights) -> bool {
        winograd_pays_off(self.square(), self.coarse.shape(), self.cell_channels(), life)
    }

    /// For the transposed convolution.
    pub fn spreading_pays_off(&self, life: Weights) -> bool {
        winograd_pays_off(self.square(), &self.covering_cells(), self.coarse.shape()[3], life)
    }

    /// Weights `[coarse channels, fine channels, rows, columns]` as
    /// `[coarse channels, row in cell, column in cell, fine channels, cell row, cell column]`.
    pub fn by_cell(&self, weights: &Tensor) -> Result<Tensor> {
        let (channels, Self { kernel, stride, .. }) = (&weights.shape()[..2], *self);
        Ok(weights
            .reshape(&[channels, &[kernel, stride, kernel, stride]].concat())?
            .permute(&[0, 3, 5, 1, 2, 4]))
    }

    /// The cells of the padded fine image that the coarse one draws on.
    pub fn cells(&self) -> Result<Tensor> {
        let ([count, height, width], stride) =
            ([0, 1, 2].map(|axis| self.coarse.shape()[axis]), self.stride);
        let shape =
            [count, height + self.kernel - 1, width + self.kernel - 1, self.cell_channels()];
        let slides = self.padding.map(|padding| Slide {
            kernel: stride,
            stride,
            dilation: 1,
            padding: padding as isize,
        });
        self.fine.windows(&shape, &slides, 1)?.reshape(&shape)
    }

    pub fn convolve(&self, weights: &Tensor, life: Weights, post: &[PostOp]) -> Result<()> {
        self.coarse.convolve_by_winograd(
            &self.cells()?,
            (&self.by_cell(weights)?, 1),
            self.square(),
            life,
            post,
        )
    }

    /// The shape of the cells that hold the fine image.
    fn covering_cells(&self) -> [usize; 4] {
        let cells = |axis: usize| {
            (self.padding[axis] % self.stride + self.fine.shape()[1 + axis]).div_ceil(self.stride)
        };
        [self.fine.shape()[0], cells(0), cells(1), self.cell_channels()]
    }

    pub fn deconvolve(&self, weights: &Tensor, life: Weights) -> Result<()> {
        let (Self { kernel, stride, .. }, shape) = (*self, self.covering_cells());
        let weights = self.by_cell(weights)?.move_axis(0, 3);
        let reversed = |layout: Layout, axis| layout.slice(axis, kernel - 1, kernel, -1);
        let weights =
            weights.with_layout([4, 5].into_iter().fold(weights.layout.clone(), reversed));
        let padding =
            self.padding.map(|padding| (kernel - 1) as isize - (padding / stride) as isize);
        let cells = self.fine.scratch(&shape, DType::F32)?;
        cells.convolve_by_winograd(
            self.coarse,
            (&weights, 3),
            Square { padding, ..self.square() },
            life,
            &[],
        )?;
        let channels = self.fine.shape()[3];
        for phase in 0..stride * stride {
            let (mut to, mut from) =
                (self.fine.layout.clone(), cells.layout.slice(3, phase * channels, channels, 1));
            for (axis, (within, padding)) in
                (1..).zip([phase / stride, phase % stride].into_iter().zip(self.padding))
            {
                // The first cell may start in the padding.
                let skipped = usize::from(within < padding % stride);
                let first = within + skipped * stride - padding % stride;
                let count = to.shape[axis].saturating_sub(first).div_ceil(stride);
                (to, from) = (
                    to.slice(axis, first, count, stride as isize),
                    from.slice(axis, skipped, count, 1),
                );
            }
            self.fine.with_layout(to).assign(&cells.with_layout(from))?;
        }
        Ok(())
    }
}
