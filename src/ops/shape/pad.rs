//! Padding of the spatial axes of images and volumes.

use super::sum;
use crate::ops::prelude::*;

choices! {
    enum Mode { Constant = "constant", Edge = "edge", Reflect = "reflect" }
}

params! {
    struct PadParams {
        /// What the border holds: one value, the nearest element, or a mirror image.
        mode: Mode,
        /// The width before and after each axis in turn. The first four must be 0.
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
    ensure!(widths.iter().all(|&width| width >= 0), "pad_width cannot be negative");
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
        *extent = sum(&[pair[0], *extent, pair[1]]);
    }
    outputs[0].merge(&dims)
}

/// Fills `out`, which is larger than `source` from `axis` on. Each border is a view of the source.
fn pad_from(axis: usize, p: &PadParams, source: &Tensor, out: &Tensor) -> Result<()> {
    if axis == out.rank() {
        return out.assign(source);
    }
    let [before, after] = [0, 1].map(|side| p.pad_width[2 * axis + side] as usize);
    let extent = source.shape()[axis];
    pad_from(axis + 1, p, source, &out.narrow(axis, before, extent))?;
    for (start, width, is_before) in [(0, before, true), (before + extent, after, false)] {
        if width == 0 {
            continue;
        }
        let border = out.narrow(axis, start, width);
        let (first, step) = match p.mode {
            Mode::Constant => {
                border.fill(p.constant_value)?;
                continue;
            }
            Mode::Edge => (if is_before { 0 } else { extent - 1 }, 0),
            Mode::Reflect => (if is_before { width } else { extent - 2 }, -1),
        };
        let image = source.with_layout(source.layout().slice(axis, first, width, step));
        pad_from(axis + 1, p, &image, &border)?;
    }
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::new("Pad", "Adds a border to the spatial axes of a 4-D or 5-D array.")
            .aliases(&["pad"])
            .output_order(OutputOrder::LikeInputs)
            .shapes(pad_shapes)
            .compute(|p, call| pad_from(FIRST_SPATIAL_AXIS, p, &call.inputs[0], &call.outputs[0])),
    ]
}
