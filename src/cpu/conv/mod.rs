//! Float32 convolution.
//!
//! Except in `planar`, images are `[N, spatial..., C]` and contiguous along `C`, and the output's
//! pixels are evenly spaced.

pub mod depthwise;
pub mod direct;
pub mod planar;
pub mod winograd;

use super::View;
use super::gemm::Epilogue;

/// The floats from one pixel of an output to the next. There are more than it has channels if it is
/// a slice of a concatenation.
fn pixel_stride(out: View) -> usize {
    out.layout().row_stride().expect("the pixels of an output are evenly spaced")
}

/// The geometry of one spatial axis of a convolution that pads as it goes.
#[derive(Clone, Copy)]
pub struct Slide {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The zeros before the first element. A negative number skips elements.
    pub padding: isize,
}

impl Slide {
    /// Where the window of output `index` begins.
    #[inline(always)]
    fn origin(&self, index: usize) -> isize {
        (index * self.stride) as isize - self.padding
    }

    /// The inputs, padding included, that so many outputs read.
    pub fn reach(&self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
    }

    /// Whether these are the two of a convolution in which each pixel reads itself alone.
    pub fn are_pointwise(slides: &[Self]) -> bool {
        let is_point = |slide: &Self| (slide.kernel, slide.stride, slide.padding) == (1, 1, 0);
        slides.len() == 2 && slides.iter().all(is_point)
    }

    /// The taps of output `index` that fall inside an input of this extent.
    #[inline(always)]
    fn taps_inside(&self, index: usize, extent: usize) -> std::ops::Range<usize> {
        let origin = self.origin(index);
        let taps_before = |position: isize| {
            ((position - origin).max(0) as usize).div_ceil(self.dilation).min(self.kernel)
        };
        taps_before(0)..taps_before(extent as isize)
    }
}

/// The extents of a two-dimensional image, after checking that it suits these kernels.
fn image_extents(out: View, image: View, epilogue: &Epilogue) -> ([usize; 4], [usize; 4]) {
    let [outs, ins] = [out, image]
        .map(|view| <[usize; 4]>::try_from(view.shape()).expect("an image has four axes"));
    assert!(outs[0] == ins[0] && epilogue.fits(out, outs[3]));
    assert!(ins[3] == 1 || image.layout().strides[3] == 1);
    (outs, ins)
}
