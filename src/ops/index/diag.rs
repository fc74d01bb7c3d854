//! Diagonals, as views.

use crate::base::Layout;
use crate::base::thread_state::is_numpy_shape;
use crate::ops::prelude::*;

params! {
    struct DiagParams {
        /// The diagonal. Positive ones lie above the main one.
        k: i32 = "0",
        /// The axis of the rows. It is ignored for a vector.
        axis1: i32 = "0",
        /// The axis of the columns. It is ignored for a vector.
        axis2: i32 = "1",
    }
}

/// Replaces two axes with a last one that runs along their diagonal number `k`.
pub fn diagonal(layout: &Layout, [rows, columns]: [usize; 2], k: i64) -> Layout {
    let (skipped, shortened) = (k.unsigned_abs() as usize, if k < 0 { rows } else { columns });
    let rest = layout.slice(shortened, skipped, layout.shape[shortened].saturating_sub(skipped), 1);
    let others: Shape = (0..rest.shape.len()).filter(|&i| i != rows && i != columns).collect();
    let mut result = rest.permute(&others);
    result.shape.push(rest.shape[rows].min(rest.shape[columns]));
    result.strides.push(rest.strides[rows] + rest.strides[columns]);
    result
}

impl DiagParams {
    fn axes(&self, rank: usize) -> Result<[usize; 2]> {
        let axes = [resolve_axis(self.axis1, rank)?, resolve_axis(self.axis2, rank)?];
        ensure!(axes[0] != axes[1], "axis1 and axis2 must differ, but both are {}", axes[0]);
        Ok(axes)
    }
}

fn diag_shapes(
    p: &DiagParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (Some(dims), k) = (inputs[0].known_dims(), i64::from(p.k)) else { return Ok(()) };
    if let [len] = dims[..] {
        return outputs[0].merge(&[len.saturating_add(k.abs()); 2]);
    }
    let axes = p.axes(dims.len())?;
    let len = (dims[axes[0]] + k.min(0)).min(dims[axes[1]] - k.max(0)).max(0);
    ensure!(len > 0 || is_numpy_shape(), "an array of shape {} has no diagonal {k}", inputs[0]);
    let others = (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]);
    outputs[0].merge(&others.chain([len]).collect::<Dims>())
}

fn diag(p: &DiagParams, call: &Call) -> Result<()> {
    let (input, out) = (&call.inputs[0], &call.outputs[0]);
    let diagonal_of =
        |array: &Tensor, axes| array.with_layout(diagonal(array.layout(), axes, p.k.into()));
    if input.rank() > 1 {
        return out.assign(&diagonal_of(input, p.axes(input.rank())?));
    }
    out.fill(0.0)?;
    diagonal_of(out, [0, 1]).assign(input)
}

fn diag_gradient(p: &DiagParams, b: &Backward) -> Result<()> {
    let (shape, k) = (b.input(0).shape(), p.k.into());
    if shape.len() == 1 {
        b.set(0, b.head(0).part(move |layout| diagonal(layout, [0, 1], k)));
    } else {
        let axes = p.axes(shape.len())?;
        b.set(0, b.head(0).placed_in(&shape, move |layout| diagonal(layout, axes, k)));
    }
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::new(
            "diag",
            "The diagonal of a matrix, or the matrix that has a vector as its diagonal.",
        )
        .shapes(diag_shapes)
        .gradient(diag_gradient)
        .compute(diag),
    ]
}
