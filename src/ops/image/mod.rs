//! Images: decoding, geometry and colour. Unless it is a tensor, an image is height x width x
//! channels.

mod colour;
mod decode;
mod draws;
mod geometry;

pub use decode::{LegacyDecode, decode_planes};
pub use draws::Draws;
pub use geometry::with_shorter_side;

use super::prelude::*;

pub fn ops() -> Vec<OpDef> {
    [colour::ops(), decode::ops(), geometry::ops()].into_iter().flatten().collect()
}

/// The extents of one image or of a batch, if their number is known.
fn image_dims(shape: &PartialShape) -> Result<Option<Dims>> {
    let fits = shape.rank().is_none_or(|rank| rank == 3 || rank == 4);
    ensure!(fits, "an image has 3 dimensions and a batch of them 4, but the shape is {shape}");
    Ok(shape.dims())
}

fn check_channels(channels: i64) -> Result<()> {
    ensure!(
        matches!(channels, 1 | 3 | UNKNOWN),
        "an image must have 1 or 3 channels, not {channels}"
    );
    Ok(())
}

/// The input and the first output are one grey or RGB image.
fn one_image<P>(_: &P, inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    infer::unify(inputs, &mut outputs[..1])?;
    check_channels(infer::with_rank(&inputs[0], 3, "an image")?[2])
}
