//! Normalisation layers.

pub mod batch;
pub mod gradient;
mod sample;
pub mod shared_batch;

use super::prelude::*;

/// The extents of the data, which output 0 shares, once its rank is known to be at least `least`.
fn data_dims(
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
    least: usize,
) -> Result<Option<Dims>> {
    infer::unify(&mut inputs[..1], &mut outputs[..1])?;
    let data = &inputs[0];
    let has_enough = data.rank().is_none_or(|rank| rank >= least);
    ensure!(has_enough, "data must have at least {least} dimensions, but has shape {data}");
    Ok(data.dims())
}

fn merge_all(shapes: &mut [PartialShape], dims: &[i64]) -> Result<()> {
    shapes.iter_mut().try_for_each(|shape| shape.merge(dims))
}

/// Copies statistics to the outputs after the first, as far as they are wanted.
fn store_statistics(call: &Call, statistics: &[&Tensor]) -> Result<()> {
    let mut pairs = call.outputs[1..].iter().zip(statistics);
    pairs.try_for_each(|(out, values)| out.assign(&values.reshape(out.shape())?))
}

fn visible_outputs(output_mean_var: bool) -> usize {
    if output_mean_var { 3 } else { 1 }
}

pub fn ops() -> Vec<OpDef> {
    batch::ops().into_iter().chain(sample::ops()).collect()
}
