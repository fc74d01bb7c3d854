//! Kernels for operators whose host loops lie in `ops`. Each primitive gives `None` for tensors that
//! are left to that loop.

use super::Argument::{self, Position};
use super::launch::whole;
use crate::base::{DType, Result, Scalar};
use crate::cuda::is_deterministic;
use crate::tensor::Tensor;

/// The parameters of ROIAlign.
#[derive(Clone, Copy)]
pub struct Alignment {
    pub scale: f32,
    pub sample_ratio: i32,
    pub is_aligned: bool,
    pub is_position_sensitive: bool,
}

impl Tensor {
    /// The first element on each of these axes.
    fn corner(&self, axes: std::ops::Range<usize>) -> Self {
        axes.fold(self.clone(), |all, axis| all.narrow(axis, 0, 1))
    }

    fn step(&self, axis: usize) -> Scalar {
        Scalar::Int(self.layout.strides[axis] as i64)
    }

    /// Bilinear interpolation of the images `x`, or its transpose.
    pub fn resize(
        &self,
        x: &Self,
        aligns_corners: bool,
        is_transposed: bool,
    ) -> Option<Result<()>> {
        let (name, from, to) =
            if is_transposed { ("resize_gradient", self, x) } else { ("resize", x, self) };
        (self.is_on_gpu() && x.is_on_gpu() && x.len() > 0).then(|| {
            let axes =
                (2..4).flat_map(|at| [whole(from.shape()[at]), whole(to.shape()[at]), x.step(at)]);
            let numbers: Vec<_> = [whole(aligns_corners.into())].into_iter().chain(axes).collect();
            let corner = x.corner(2..4);
            self.launch(
                name,
                x.dtype.compute_type(),
                &[Position(2), Position(3), (&corner).into()],
                &numbers,
            )
        })
    }

    /// This tensor has the shape of the result.
    fn visit_samples(
        &self,
        name: &str,
        images: &Self,
        regions: &Self,
        form: Alignment,
    ) -> Result<()> {
        let Alignment { scale, sample_ratio, is_aligned, is_position_sensitive } = form;
        let flags = [is_aligned, is_position_sensitive].map(usize::from);
        let extents =
            self.shape()[2..].iter().chain(&images.shape()[2..]).chain(&images.shape()[..1]);
        let mut numbers = vec![scale.into(), Scalar::Int(sample_ratio.into())];
        numbers.extend(flags.iter().chain(extents).copied().map(whole));
        numbers.extend((0..4).map(|axis| images.step(axis)).chain([regions.step(1)]));
        let (starts, corner) =
            (regions.corner(1..2).insert_axis(2).insert_axis(3), images.corner(0..4));
        let arguments = [Position(1), Position(2), Position(3), (&starts).into(), (&corner).into()];
        self.launch(name, self.dtype.compute_type(), &arguments, &numbers)
    }

    /// A region that names no image gives zeros.
    pub fn align_regions(
        &self,
        images: &Self,
        regions: &Self,
        form: Alignment,
    ) -> Option<Result<()>> {
        ([self, images, regions].iter().all(|all| all.is_on_gpu())
            && images.len() > 0
            && self.len() > 0)
            .then(|| self.visit_samples("align_regions", images, regions, form))
    }

    /// The transpose of `align_regions`. It adds in no fixed order.
    pub fn spread_over_regions(
        &self,
        head: &Self,
        regions: &Self,
        form: Alignment,
    ) -> Option<Result<()>> {
        let suits = |all: &&Self| all.is_on_gpu() && all.len() > 0;
        ([self, head, regions].iter().all(suits) && !is_deterministic()).then(|| {
            let dtype = self.dtype.compute_type();
            let sums =
                if dtype == self.dtype { self } else { &self.scratch(self.shape(), dtype)? };
            sums.fill(0.0)?;
            head.visit_samples("align_regions_gradient", sums, regions, form)?;
            self.assign(sums)
        })
    }

    /// Non-maximum suppression. `rank` is called where there is a kernel for it, and gives for each
    /// image its boxes, best first: `[images, count, 5]` of four corners and a class, the int64
    /// number of each, and whether each counts, as all do before the first that does not.
    /// Each row of this int64 tensor becomes the numbers of the survivors, and then -1.
    pub fn suppress(
        &self,
        largest_overlap: f32,
        rank: impl FnOnce() -> Result<[Self; 3]>,
    ) -> Option<Result<()>> {
        self.is_on_gpu().then(|| {
            let [boxes, numbers, counts] = rank()?;
            let (boxes, numbers) =
                (boxes.to_plain(boxes.dtype.compute_type())?, numbers.to_plain(DType::I64)?);
            let starts = [self.corner(1..2), boxes.corner(1..3).select(2, 0)];
            let arguments = [&numbers, &starts[0], &starts[1]].map(Argument::from);
            self.fill(-1.0)?;
            counts.copy_as(DType::U8)?.launch_on_lines(
                ("suppress", 1),
                boxes.dtype,
                &arguments,
                &[largest_overlap.into()],
            )
        })
    }
}
