//! Padding of the spatial axes of images and volumes.

use crate::base::Layout;
use crate::base::shape::element_count;
use crate::ops::prelude::*;
use crate::tensor::reduce::Fold;

choices! {
    enum Mode { Constant = "constant", Edge = "edge", Reflect = "reflect" }
}

params! {
    struct PadParams {
        /// What the border holds: one value, the nearest element, or a mirror image.
        mode: Mode,
        /// The width before and after each axis in turn. The first four must be 0. A negative one crops.
        pad_width: Tuple,
        /// The value of a constant border.
        constant_value: f64 = "0",
    }
}

const FIRST_SPATIAL_AXIS: usize = 2;

fn pad_shapes(
    p: &PadParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let widths = &*p.pad_width;
    ensure!(matches!(widths.len(), 8 | 10), "pad_width must hold 4 or 5 pairs: {}", show(widths));
    ensure!(widths[..2 * FIRST_SPATIAL_AXIS] == [0; 4], "the first two axes cannot be padded");
    if inputs[0].rank().is_none() {
        return Ok(());
    }
    let mut dims = infer::with_rank(&inputs[0], widths.len() / 2, "the input")?;
    for (extent, pair) in dims.iter_mut().zip(widths.chunks(2)) {
        let widest = pair[0].max(pair[1]);
        let needed = match p.mode {
            Mode::Edge if widest > 0 => 1,
            Mode::Reflect if widest > 0 => widest.saturating_add(1),
            _ => 0,
        };
        let enough = *extent == UNKNOWN || *extent >= needed;
        ensure!(enough, "an axis of size {extent} is too short for a border of {widest}");
        if *extent != UNKNOWN {
            let padded = extent.saturating_add(pair[0]).saturating_add(pair[1]);
            ensure!(padded >= 0, "an axis of size {extent} is too short to crop by {}", show(pair));
            *extent = padded;
        }
    }
    outputs[0].merge(&dims)
}

/// A stretch of a padded axis, and the positions of the source that it repeats.
struct Border {
    start: usize,
    width: usize,
    first_source: usize,
    step: isize,
}

impl PadParams {
    fn before(&self, axis: usize) -> usize {
        self.pad_width[2 * axis].max(0) as usize
    }

    fn after(&self, axis: usize) -> usize {
        self.pad_width[2 * axis + 1].max(0) as usize
    }

    /// The shape with the borders, from which the negative widths are yet to be cropped.
    fn uncropped(&self, shape: &[usize]) -> Shape {
        let padded = |(axis, extent): (usize, &usize)| {
            extent.saturating_add(self.before(axis)).saturating_add(self.after(axis))
        };
        shape.iter().enumerate().map(padded).collect()
    }

    fn crop(&self, uncropped: &Layout) -> Layout {
        self.pad_width.chunks(2).enumerate().fold(uncropped.clone(), |layout, (axis, pair)| {
            let [first, last] = [0, 1].map(|side| pair[side].min(0).unsigned_abs() as usize);
            layout.slice(axis, first, layout.shape[axis] - first - last, 1)
        })
    }

    fn crops(&self) -> bool {
        self.pad_width.iter().any(|&width| width < 0)
    }

    /// Those that are not empty, around an axis of this extent.
    fn borders(&self, axis: usize, extent: usize) -> impl Iterator<Item = Border> {
        let (before, after) = (self.before(axis), self.after(axis));
        let (sources, step) = match self.mode {
            Mode::Reflect => ([before, extent.saturating_sub(2)], -1),
            _ => ([0, extent.saturating_sub(1)], 0),
        };
        let borders = [(0, before), (before + extent, after)].into_iter().zip(sources);
        borders
            .map(move |((start, width), first_source)| Border { start, width, first_source, step })
            .filter(|border| border.width > 0)
    }
}

/// Fills `out`, which is larger than `source` from `axis` on. Each border is a view of the source.
fn pad_from(axis: usize, p: &PadParams, source: &Tensor, out: &Tensor) -> Result<()> {
    if axis == out.rank() {
        return out.assign(source);
    }
    let extent = source.shape()[axis];
    pad_from(axis + 1, p, source, &out.narrow(axis, p.before(axis), extent))?;
    for Border { start, width, first_source, step } in p.borders(axis, extent) {
        let border = out.narrow(axis, start, width);
        if p.mode == Mode::Constant {
            border.fill(p.constant_value)?;
        } else {
            let image = source.with_layout(source.layout().slice(axis, first_source, width, step));
            pad_from(axis + 1, p, &image, &border)?;
        }
    }
    Ok(())
}

/// The transpose of `pad_from`: adds each element of `padded` to the one that it repeats.
fn add_to_sources(axis: usize, p: &PadParams, sums: &Tensor, padded: &Tensor) -> Result<()> {
    if axis == sums.rank() {
        return sums.zip(Binary::Add, sums, padded);
    }
    let extent = sums.shape()[axis];
    add_to_sources(axis + 1, p, sums, &padded.narrow(axis, p.before(axis), extent))?;
    for Border { start, width, first_source, step } in p.borders(axis, extent) {
        let mut border = padded.narrow(axis, start, width);
        if p.mode == Mode::Edge {
            let total = sums.scratch(border.narrow(axis, 0, 1).shape(), sums.dtype())?;
            total.reduce(Fold::Sum, &border)?;
            border = total;
        }
        let sources = sums.layout().slice(axis, first_source, border.shape()[axis], step);
        add_to_sources(axis + 1, p, &sums.with_layout(sources), &border)?;
    }
    Ok(())
}

fn pad(p: &PadParams, call: &Call) -> Result<()> {
    let (x, out) = (&call.inputs[0], &call.outputs[0]);
    if !p.crops() {
        return pad_from(FIRST_SPATIAL_AXIS, p, x, out);
    }
    let padded = x.scratch(&p.uncropped(x.shape()), x.dtype())?;
    pad_from(FIRST_SPATIAL_AXIS, p, x, &padded)?;
    out.assign(&padded.with_layout(p.crop(padded.layout())))
}

fn pad_gradient(p: &PadParams, b: &Backward) -> Result<()> {
    let (shape, mut head) = (b.input(0).shape(), b.head(0));
    if p.crops() {
        let (uncropped, p) = (p.uncropped(&shape), p.clone());
        element_count(&uncropped)?;
        head = head.placed_in(&uncropped, move |layout| p.crop(layout));
    }
    if p.mode == Mode::Constant {
        let (p, axes) = (p.clone(), FIRST_SPATIAL_AXIS..shape.len());
        let inside = move |layout: Layout, axis| layout.slice(axis, p.before(axis), shape[axis], 1);
        b.set(0, head.part(move |layout| axes.clone().fold(layout.clone(), &inside)));
        return Ok(());
    }
    let (p, same) = (p.clone(), p.clone());
    let add_up = move |out: &Tensor, inputs: &[Tensor]| {
        out.fill(0.0)?;
        add_to_sources(FIRST_SPATIAL_AXIS, &p, out, &inputs[0])
    };
    let pad =
        move |out: &Tensor, inputs: &[Tensor]| pad_from(FIRST_SPATIAL_AXIS, &same, &inputs[0], out);
    b.set(0, head.linear_in_any_order("_backward_Pad", &shape, add_up, pad));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::new("Pad", "Adds a border to the spatial axes of a 4-D or 5-D array.")
            .aliases(&["pad"])
            .output_order(OutputOrder::LikeInputs)
            .shapes(pad_shapes)
            .lower(|p, site| {
                let has_zeros = p.mode == Mode::Constant && p.constant_value == 0.0 && !p.crops();
                let before = (0..site.inputs[0].shape.len()).map(|axis| p.before(axis));
                has_zeros.then(|| Primitive::Bordered(before.collect()))
            })
            .gradient(pad_gradient)
            .compute(pad),
    ]
}
