//! The windows of a convolution as the columns of a matrix, and back.

use crate::base::Layout;
use crate::ops::convolution::per_axis;
use crate::ops::prelude::*;

params! {
    struct ToColumnsParams {
        /// The extents of a window: (w,), (h, w) or (d, h, w).
        kernel: Tuple,
        /// The step along each spatial axis. The default is 1.
        stride: Tuple = "[]",
        /// The spacing of a window's elements. The default is 1.
        dilate: Tuple = "[]",
        /// The zeros on both sides of each spatial axis. The default is 0.
        pad: Tuple = "[]",
    }
}

params! {
    struct ToImageParams {
        /// The spatial extents of the result.
        output_size: Tuple,
        /// The extents of a window: (w,), (h, w) or (d, h, w).
        kernel: Tuple,
        /// The step along each spatial axis. The default is 1.
        stride: Tuple = "[]",
        /// The spacing of a window's elements. The default is 1.
        dilate: Tuple = "[]",
        /// The zeros on both sides of each spatial axis. The default is 0.
        pad: Tuple = "[]",
    }
}

/// How a window slides over an image. Each list has one entry per spatial axis.
#[derive(Clone)]
pub struct Sliding {
    pub kernel: Shape,
    stride: Shape,
    dilation: Shape,
    padding: Shape,
}

impl Sliding {
    pub fn new([kernel, stride, dilate, pad]: [&Tuple; 4]) -> Result<Self> {
        let axes = kernel.len();
        ensure!((1..=3).contains(&axes), "the kernel must have 1 to 3 dimensions, not {axes}");
        Ok(Self {
            kernel: per_axis("kernel", kernel, axes, 1)?,
            stride: per_axis("stride", stride, axes, 1)?,
            dilation: per_axis("dilate", dilate, axes, 1)?,
            padding: per_axis("pad", pad, axes, 0)?,
        })
    }

    /// The number of elements in a window.
    pub fn taps(&self) -> i64 {
        product(&self.kernel.iter().map(|&extent| extent as i64).collect::<Dims>())
    }

    /// The number of windows along each axis of an image with these spatial extents.
    pub fn counts(&self, extents: &[i64]) -> Result<Dims> {
        let count = |(axis, &extent): (usize, &i64)| {
            if extent == UNKNOWN {
                return Ok(UNKNOWN);
            }
            let reach = ((self.kernel[axis] - 1) * self.dilation[axis] + 1) as i64;
            let padded = extent.saturating_add(2 * self.padding[axis] as i64);
            ensure!(
                reach <= padded,
                "the kernel covers {reach} elements of a padded axis of {padded}"
            );
            Ok((padded - reach) / self.stride[axis] as i64 + 1)
        };
        extents.iter().enumerate().map(count).collect()
    }

    /// Where element `tap` of a window lies along an axis of the image, or of its padding.
    pub fn position(&self, axis: usize, window: usize, tap: usize) -> i64 {
        (window * self.stride[axis] + tap * self.dilation[axis]) as i64 - self.padding[axis] as i64
    }

    /// For each element of the kernel, calls `visit` with views of what it meets in the image and
    /// of where that lies among the columns.
    fn pair_up(
        &self,
        image: &Tensor,
        columns: &Tensor,
        visit: fn(&Tensor, &Tensor) -> Result<()>,
    ) -> Result<()> {
        let (leading, extents) = image.shape().split_at(2);
        let counts = self.counts(&extents.iter().map(|&extent| extent as i64).collect::<Dims>())?;
        let counts: Shape = counts.iter().map(|&count| count as usize).collect();
        let columns = columns.reshape(&[leading, &[self.taps() as usize], &counts].concat())?;
        let kernel = Layout::plain(&self.kernel);
        (0..kernel.len()).try_for_each(|tap| {
            let (mut met, mut row) = (image.layout().clone(), columns.select(2, tap));
            for (axis, &stride) in self.stride.iter().enumerate() {
                let tap = tap / kernel.strides[axis] as usize % self.kernel[axis];
                let windows_before = |at: i64| {
                    let distance = (at - self.position(axis, 0, tap)).max(0) as usize;
                    distance.div_ceil(stride).min(counts[axis])
                };
                let [first, end] = [0, extents[axis] as i64].map(windows_before);
                let start = self.position(axis, first, tap) as usize;
                met = met.slice(2 + axis, start, end - first, stride as isize);
                row = row.narrow(2 + axis, first, end - first);
            }
            visit(&image.with_layout(met), &row)
        })
    }

    fn to_columns(&self, columns: &Tensor, image: &Tensor) -> Result<()> {
        if self.padding.iter().any(|&width| width > 0) {
            columns.fill(0.0)?;
        }
        self.pair_up(image, columns, |met, row| row.assign(met))
    }

    fn to_image(&self, image: &Tensor, columns: &Tensor) -> Result<()> {
        image.write_through_plain(image.dtype().compute_type(), |sums| {
            sums.fill(0.0)?;
            self.pair_up(sums, columns, |met, row| met.zip(Binary::Add, met, row))
        })
    }

    /// The rule of an operator whose transpose is the first of these, and that is the second.
    fn gradient(self, b: &Backward, [transpose, own]: [Conversion; 2]) -> Result<()> {
        let apply = |convert: Conversion| {
            let sliding = self.clone();
            move |out: &Tensor, inputs: &[Tensor]| convert(&sliding, out, &inputs[0])
        };
        let shape = b.input(0).shape();
        b.set(0, b.head(0).linear("_backward_columns", &[], &shape, apply(transpose), apply(own)));
        Ok(())
    }
}

type Conversion = fn(&Sliding, &Tensor, &Tensor) -> Result<()>;

impl ToColumnsParams {
    fn sliding(&self) -> Result<Sliding> {
        Sliding::new([&self.kernel, &self.stride, &self.dilate, &self.pad])
    }
}

impl ToImageParams {
    fn sliding(&self) -> Result<Sliding> {
        Sliding::new([&self.kernel, &self.stride, &self.dilate, &self.pad])
    }
}

fn columns_shapes(
    p: &ToColumnsParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (sliding, dims) = (p.sliding()?, infer::with_rank(&inputs[0], p.kernel.len() + 2, "data")?);
    let windows = product(&sliding.counts(&dims[2..])?);
    outputs[0].merge(&[dims[0], product(&[dims[1], sliding.taps()]), windows])
}

fn image_shapes(
    p: &ToImageParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (sliding, size) = (p.sliding()?, &*p.output_size);
    let is_valid = size.len() == p.kernel.len() && size.iter().all(|&extent| extent > 0);
    ensure!(is_valid, "output_size {} must be positive, and as long as the kernel", show(size));
    inputs[0].merge(&[UNKNOWN, UNKNOWN, product(&sliding.counts(size)?)])?;
    let ([batch, rows, _], taps) = (super::extents(&inputs[0], "data")?, sliding.taps());
    ensure!(rows == UNKNOWN || rows % taps == 0, "{rows} rows are no whole windows of {taps}");
    outputs[0]
        .merge(&[&[batch, if rows == UNKNOWN { UNKNOWN } else { rows / taps }], size].concat())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::new("im2col", "Each window of each image as a column, with its channels outermost.")
            .shapes(columns_shapes)
            .gradient(|p, b| p.sliding()?.gradient(b, [Sliding::to_image, Sliding::to_columns]))
            .compute(|p, call| p.sliding()?.to_columns(&call.outputs[0], &call.inputs[0])),
        Op::new("col2im", "Adds each column to the window that im2col would read it from.")
            .shapes(image_shapes)
            .gradient(|p, b| p.sliding()?.gradient(b, [Sliding::to_columns, Sliding::to_image]))
            .compute(|p, call| p.sliding()?.to_image(&call.outputs[0], &call.inputs[0])),
    ]
}
