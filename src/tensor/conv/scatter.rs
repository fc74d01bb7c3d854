//! A transposed convolution whose kernel is large beside its input, or that has very few outputs.
//!
//! As an ordinary convolution it would multiply mostly padding, or fill few lanes of a vector. The
//! gradient of a convolution that spans a whole axis, as over word embeddings, is of the first kind,
//! and the last layer of a generator of the second. So each input pixel is multiplied by the whole
//! kernel, and the products are added where they land.

use crate::base::{Result, Shape};
use crate::cpu::conv::Slide;
use crate::engine::try_parallel_for;
use crate::tensor::backend::Target;
use crate::tensor::{Binary, Tensor};

/// The most products that a device with no cache to suit holds at once, unless one image has more.
const MAX_PRODUCTS: usize = 1 << 24;

pub(super) fn pays_off(out: &Tensor, x: &Tensor, groups: usize, slides: &[Slide]) -> bool {
    let reached =
        x.shape()[2..].iter().zip(slides).map(|(extent, slide)| (extent * slide.stride) as f64);
    let is_mostly_padding =
        out.shape()[2..].iter().product::<usize>() as f64 > 4.0 * reached.product::<f64>();
    let has_taps = slides.iter().any(|slide| slide.kernel > 1);
    let is_narrow = groups == 1 && x.shape()[1] >= 16 * out.shape()[1] && out.shape()[1] <= 4;
    is_mostly_padding || is_narrow && has_taps && out.has_packed_kernels()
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
        let cache = Target::of(self.context()).cache_bytes;
        let at_once =
            (cache.map_or(MAX_PRODUCTS, |bytes| bytes / 8) / (groups * pixels * width)).max(1);
        // From [groups, images, input..., O / groups, kernel...] to the order of the sums.
        let spatial = (0..rank).flat_map(|axis| [2 + axis, 3 + rank + axis]);
        let order: Shape = [0, 2 + rank, 1].into_iter().chain(spatial).collect();
        let spread = |out: &Self, first: usize| {
            let count = at_once.min(x.shape()[0] - first);
            let [images, sums] = [x, out].map(|all| all.narrow(0, first, count).move_axis(1, 0));
            let columns = images.reshape(&[groups, depth, count * pixels])?;
            // Whichever is longer, the image or the kernel, lies along the memory.
            let products = if pixels > width {
                let products = self.scratch(&[groups, width, count * pixels], dtype)?;
                products.matmul(&matrix.permute(&[0, 2, 1]), &columns)?;
                products.permute(&[0, 2, 1])
            } else {
                let products = self.scratch(&[groups, count * pixels, width], dtype)?;
                products.matmul(&columns.permute(&[0, 2, 1]), &matrix)?;
                products
            };
            let shape = [&[groups, count], &x.shape()[2..], &weights.shape()[1..]].concat();
            add_where_they_land(
                &sums.split_first_axis(groups),
                &products.reshape(&shape)?.permute(&order),
                3,
                slides,
            )
        };
        self.write_through_plain(dtype, |out| {
            out.fill(0.0)?;
            let parts = x.shape()[0].div_ceil(at_once);
            match cache {
                Some(_) => try_parallel_for(parts, &|part| spread(out, part * at_once)),
                None => (0..parts).try_for_each(|part| spread(out, part * at_once)),
            }
        })
    }
}
