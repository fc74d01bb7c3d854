//! Float32 convolution on channels-last data.
//!
//! Images are `[N, spatial..., C]` and contiguous along `C`. The output's pixels are evenly spaced.

pub mod depthwise;
mod outliers;
pub mod winograd;

use super::View;
use super::gemm::{Epilogue, Operand, Product, Run};
use crate::base::Result;
use crate::base::room::CollectLarge;

/// The floats from one pixel of an output to the next. There are more than it has channels if it is
/// a slice of a concatenation.
fn pixel_stride(out: View) -> usize {
    out.layout().row_stride().expect("the pixels of an output are evenly spaced")
}

/// Any convolution, as a product whose rows are read straight from the image. `windows` is that
/// image seen as `[groups, N, output..., kernel..., C / groups]`, so it must already be padded.
pub fn direct(out: View, windows: View, weights: Operand, epilogue: Epilogue) -> Result<()> {
    let [groups, filters, depth] = weights.extents();
    let (shape, strides) = (windows.shape(), &windows.layout().strides);
    let (kernel_axis, channel_axis) = (out.shape().len(), shape.len() - 1);
    let part = |axes| windows.layout().axes(axes);
    let (pixels, taps, channels) =
        (part(1..kernel_axis), part(kernel_axis..channel_axis), groups * filters);
    assert!(
        out.shape() == [&pixels.shape[..], &[channels]].concat() && epilogue.fits(out, channels)
    );
    assert!((groups, depth) == (shape[0], taps.len() * shape[channel_axis]));
    assert!(shape[channel_axis] <= 1 || strides[channel_axis] == 1);
    let runs: Vec<_> = taps
        .positions()
        .map(|at| Run { offset: at as isize, len: shape[channel_axis] })
        .collect_large();
    let product = Product {
        a: windows.ptr(),
        a_batches: &part(0..1),
        a_rows: &pixels.reshape(&[pixels.len()]).unwrap_or(pixels),
        a_runs: &runs,
        b: weights,
        c: out.ptr_mut(),
        c_batch_stride: filters as isize,
        c_row_stride: pixel_stride(out) as isize,
        epilogue,
    };
    // SAFETY: the product describes the views that were just checked.
    unsafe { product.compute() }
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
