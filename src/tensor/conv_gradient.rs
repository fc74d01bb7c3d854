//! The gradient of a convolution's weights.

use super::{Tensor, Window};
use crate::base::math::SUM_STRETCH;
use crate::base::{DType, Result};
use crate::cpu::conv::{self, Slide, depthwise};
use crate::cpu::gemm::{Epilogue, Operand, Packed};
use crate::tensor::reduce::Fold;

impl Tensor {
    /// This tensor is `[O, C / groups, kernel...]`, and `head` is the gradient of the output.
    ///
    /// It is itself a convolution, of the image by the head, with the batch in the place of the
    /// channels and the stride in that of the dilation. So it runs on the forward kernel.
    pub fn convolution_weight_gradient(
        &self,
        x: &Self,
        head: &Self,
        window: &Window,
    ) -> Result<()> {
        if x.len() == 0 || head.len() == 0 {
            return self.fill(0.0);
        }
        let (groups, last, slides) =
            (window.groups, self.rank() - 1, window.slides(&self.shape()[2..]));
        let has_tuned_kernels = !self.is_on_gpu() && self.dtype != DType::F64;
        if self.shape()[..2] == [groups, 1] && groups > 1 && has_tuned_kernels {
            return self.depthwise_weight_gradient(x, head, &slides);
        }
        let swap = |(slide, &extent): (&Slide, &usize)| Slide {
            kernel: extent,
            stride: slide.dilation,
            dilation: slide.stride,
            padding: slide.padding,
        };
        let swapped: Vec<_> = slides.iter().zip(&head.shape()[2..]).map(swap).collect();
        let out = self.move_axis(0, last);
        let windows =
            x.move_axis(0, last).windows(&out, &swapped, 1)?.select(0, 0).split_first_axis(groups);
        let filters = head.move_axis(0, last).split_first_axis(groups);
        if !has_tuned_kernels {
            return out.convolve_by_im2col(&windows, &filters);
        }
        out.write_through_plain(DType::F32, |out| {
            let packed = Packed::new(filters.view())?;
            conv::direct(out.view(), windows.view(), Operand::Packed(&packed), Epilogue::default())
        })
    }

    fn depthwise_weight_gradient(&self, x: &Self, head: &Self, slides: &[Slide]) -> Result<()> {
        let head = head.channels_last().to_plain(DType::F32)?;
        let windows = x.channels_last().windows(&head, slides, 1)?.select(0, 0);
        let out = self.move_axis(0, self.rank() - 1);
        let pixels = head.len() / self.shape()[0];
        let count = pixels.div_ceil(SUM_STRETCH).max(head.shape()[0]);
        let parts = self.scratch(&[&[count], &out.shape()[1..]].concat(), DType::F32)?;
        depthwise::weight_gradients(parts.view(), windows.view(), head.view());
        out.write_through_plain(DType::F32, |out| out.reduce(Fold::Sum, &parts))
    }
}
