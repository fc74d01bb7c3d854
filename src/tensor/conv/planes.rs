//! When and how a convolution is vectorised along the rows of its output.

use super::frames::Frames;
use super::host::winograd_pays_off;
use super::{ONE_ROW, Slides};
use crate::base::math::LONG_SUM;
use crate::base::{DType, Result};
use crate::cpu::conv::winograd::Square;
use crate::cpu::conv::{Slide, planar};
use crate::tensor::matmul::Form;
use crate::tensor::{PostOp, Tensor, Weights, isa};

/// With longer filters, or more, rearranging costs little and the other methods are better.
const MAX_DEPTH: usize = 1024;
const MAX_WEIGHTS: usize = 1 << 16;

/// Whether so many filters, with their channels last, would leave half of each vector idle.
pub(super) fn are_few(filters: usize) -> bool {
    filters <= isa().lanes() / 2
}

impl Tensor {
    fn has_planes(&self) -> bool {
        self.dtype == DType::F32 && self.layout.strides.last() == Some(&1)
    }

    /// Whether this output suits `convolve_planes`. Unless Winograd's method might serve, the number
    /// of rows has no say, since a chain of convolutions is cut into rows by the thread count.
    pub(super) fn is_best_in_planes(
        &self,
        x: &Self,
        weights: &Self,
        slides: &[Slide],
        life: Weights,
    ) -> bool {
        let (&[groups, filters, channels, ..], last) = (weights.shape(), self.rank() - 1) else {
            unreachable!("weights have groups")
        };
        let (depth, width) = (weights.len() / (groups * filters), self.shape()[last]);
        let is_readable = x.has_planes()
            || x.dtype == DType::F32 && x.layout.strides[1] == 1 && slides[last - 2].stride == 1;
        let share = match (self.has_planes() && x.has_planes(), groups == 1 && are_few(filters)) {
            (_, true) if is_readable && depth >= 3 * channels && depth <= LONG_SUM => 0.5,
            (true, _) if depth <= 64 => 0.7,
            (true, _) if depth <= MAX_DEPTH && filters * depth <= MAX_WEIGHTS => 0.85,
            _ => return false,
        };
        // The copy of a band holds what lies between the taps too.
        let is_dense = slides.iter().all(|slide| slide.stride <= slide.kernel.max(2))
            && slides.iter().rev().skip(1).all(|slide| slide.dilation <= 2)
            && slides.iter().all(|slide| slide.reach(1) <= 128);
        let (out, image) = (self.channels_last(), x.channels_last());
        let by_winograd = match Square::of(slides) {
            Some(square) => winograd_pays_off(
                square,
                &[&out.shape()[..last], &[filters]].concat(),
                channels,
                life,
            ),
            None => Frames::of(&out, &image, slides, groups).is_some_and(|all| all.pays_off(life)),
        };
        is_dense
            && !by_winograd
            && !(groups == 1 && Slide::are_pointwise(slides))
            && planar::busy_share(width) >= share
            && width >= if slides.len() == 1 { 200 } else { 20 }
    }

    /// `weights` is `[groups, O / groups, C / groups, kernel...]`.
    pub(super) fn convolve_planes(
        &self,
        x: &Self,
        weights: &Self,
        slides: &[Slide],
        life: Weights,
        post: &[PostOp],
    ) -> Result<()> {
        if !self.has_planes() {
            return self.write_through_plain(DType::F32, |out| {
                out.convolve_planes(x, weights, slides, life, post)
            });
        }
        let missing = 3 - slides.len();
        let filters = life.in_form(weights, Form::Planar, || {
            let by_frame = if missing == 0 { weights.move_axis(3, 2) } else { weights.clone() };
            let last = weights.rank() - 1;
            let by_column = if missing < 2 { by_frame.move_axis(last, last - 1) } else { by_frame };
            let filters = planar::Filters::new(by_column.to_plain(DType::F32)?.view());
            let bytes = filters.byte_len();
            Ok((filters, bytes))
        })?;
        let (bias, post) = match post {
            [PostOp::Bias(bias), rest @ ..] => (Some(bias.to_plain(DType::F32)?), rest),
            _ => (None, post),
        };
        let slides: Slides =
            std::iter::repeat_n(ONE_ROW, missing).chain(slides.iter().copied()).collect();
        let [out, x] =
            [self, x].map(|all| (0..missing).fold(all.clone(), |all, _| all.insert_axis(2)));
        let slides = [slides[0], slides[1], slides[2]];
        planar::convolve(out.view(), x.view(), &filters, slides, bias.as_ref().map(Self::view))?;
        self.apply(post, 1)
    }
}
