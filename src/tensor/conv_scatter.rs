//! A transposed convolution whose kernel is large beside its input.
//!
//! As an ordinary convolution it would multiply mostly padding. The gradient of a convolution that
//! spans a whole axis, as over word embeddings, is of this kind. So each input pixel is multiplied
//! by the whole kernel, and the products are added where they land.

use super::{Binary, Tensor};
use crate::base::{Layout, Result, Shape};
use crate::cpu::conv::Slide;

/// The most products that are held at once, unless one image has more.
const MAX_PRODUCTS: usize = 1 << 24;

/// Whether padding would be most of the work of the ordinary way.
pub(super) fn pays_off(out: &[usize], input: &[usize], slides: &[Slide]) -> bool {
    let reached = input.iter().zip(slides).map(|(extent, slide)| (extent * slide.stride) as f64);
    out.iter().product::<usize>() as f64 > 4.0 * reached.product::<f64>()
}

/// Adds `products` to `sums`. From `axis` on, each axis of `sums` is two of `products`: the input
/// position and the tap. The shorter is looped over, so that no element is reached twice in one sum.
fn add_where_they_land(
    sums: &Tensor,
    products: &Tensor,
    axis: usize,
    slides: &[Slide],
) -> Result<()> {
    let Some((slide, later)) = slides.split_first() else {
        return sums.zip(Binary::Add, sums, products);
    };
    let looped = usize::from(products.shape()[axis + 1] < products.shape()[axis]);
    let steps = [slide.stride, slide.dilation];
    let (count, step) = (products.shape()[axis + 1 - looped], steps[1 - looped]);
    for index in 0..products.shape()[axis + looped] {
        let origin = (index * steps[looped]) as isize - slide.padding;
        let before = |at: isize| ((at - origin).max(0) as usize).div_ceil(step).min(count);
        let (first, end) = (before(0), before(sums.shape()[axis] as isize));
        if first < end {
            let start = (origin + (first * step) as isize) as usize;
            let places =
                sums.with_layout(sums.layout.slice(axis, start, end - first, step as isize));
            let part = products.select(axis + looped, index).narrow(axis, first, end - first);
            add_where_they_land(&places, &part, axis + 1, later)?;
        }
    }
    Ok(())
}

impl Tensor {
    /// `weights` is `[C, O / groups, kernel...]`.
    pub(super) fn deconvolve_by_scatter(
        &self,
        x: &Self,
        weights: &Self,
        groups: usize,
        slides: &[Slide],
    ) -> Result<()> {
        let (dtype, rank) = (self.dtype.compute_type(), slides.len());
        let (depth, width) = (x.shape()[1] / groups, weights.len() / x.shape()[1]);
        let (matrix, pixels) =
            (weights.reshape(&[groups, depth, width])?, x.shape()[2..].iter().product::<usize>());
        let at_once = (MAX_PRODUCTS / (groups * pixels * width)).max(1);
        // From [groups, images, input..., O / groups, kernel...] to the order of the sums.
        let spatial = (0..rank).flat_map(|axis| [2 + axis, 3 + rank + axis]);
        let order: Shape = [0, 2 + rank, 1].into_iter().chain(spatial).collect();
        self.write_through_plain(dtype, |out| {
            out.fill(0.0)?;
            for first in (0..x.shape()[0]).step_by(at_once) {
                let count = at_once.min(x.shape()[0] - first);
                let [images, sums] =
                    [x, out].map(|all| all.narrow(0, first, count).move_axis(1, 0));
                let rows = images.reshape(&[groups, depth, count * pixels])?.permute(&[0, 2, 1]);
                let products = self.scratch(&[groups, count * pixels, width], dtype)?;
                products.matmul(&rows, &matrix)?;
                let shape = [&[groups, count], &x.shape()[2..], &weights.shape()[1..]].concat();
                let products = products.with_layout(Layout::plain(&shape).permute(&order));
                add_where_they_land(&sums.split_first_axis(groups), &products, 3, slides)?;
            }
            Ok(())
        })
    }
}
