//! Three-dimensional convolutions by Winograd's method in two. Each frame of the output is an image,
//! whose channels are those of all the frames that it draws on.

use super::host::winograd_pays_off;
use crate::base::{DType, Result};
use crate::cpu::conv::Slide;
use crate::cpu::conv::winograd::Square;
use crate::tensor::{PostOp, Tensor, Weights};

/// Both clips have their channels last.
pub(super) struct Frames<'a> {
    out: &'a Tensor,
    x: &'a Tensor,
    deep: Slide,
    pub square: Square,
}

impl<'a> Frames<'a> {
    pub fn of(out: &'a Tensor, x: &'a Tensor, slides: &[Slide], groups: usize) -> Option<Self> {
        let (&deep, flat) =
            slides.split_first().filter(|_| groups == 1 && x.shape()[x.rank() - 1] >= 16)?;
        Some(Self { out, x, deep, square: Square::of(flat)? })
    }

    /// The shape of the output as images.
    pub fn images(&self) -> [usize; 4] {
        let shape = self.out.shape();
        [shape[0] * shape[1], shape[2], shape[3], shape[4]]
    }

    pub fn pays_off(&self, life: Weights) -> bool {
        winograd_pays_off(self.square, &self.images(), self.deep.kernel * self.x.shape()[4], life)
    }

    /// For each frame of the output, the frames under it, pixel by pixel.
    pub fn stacked(&self) -> Result<Tensor> {
        let (count, &[samples, _, height, width, channels]) = (self.out.shape()[1], self.x.shape())
        else {
            unreachable!("a clip has five axes")
        };
        let slides = [self.deep, super::ONE_ROW, super::ONE_ROW];
        let windows = self.x.windows(&[samples, count, height, width], &slides, 1)?;
        windows.reshape(&[samples * count, height, width, self.deep.kernel * channels])
    }

    /// `weights` is `[O, C, kernel...]`.
    pub fn convolve(&self, weights: &Tensor, life: Weights, post: &[PostOp]) -> Result<()> {
        let post = PostOp::rearrange(post, self.out.shape(), |all| all.reshape(&self.images()))?;
        self.out.write_through_plain(DType::F32, |out| {
            let (out, weights) = (out.reshape(&self.images())?, weights.move_axis(2, 1));
            out.convolve_by_winograd(&self.stacked()?, (&weights, 1), self.square, life, &post)
        })
    }
}
