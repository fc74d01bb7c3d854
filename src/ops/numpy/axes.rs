//! Operators that reorder axes, or the elements along them.

use super::once_known;
use crate::base::Layout;
use crate::base::params::Params;
use crate::ops::prelude::*;
use crate::ops::shape::axes::{flip, permuting};
use crate::ops::shape::distinct_axes;

params! {
    struct TransposeParams {
        /// For each axis of the result, the axis of the input. By default they are reversed.
        axes: Tuple = "None",
    }
}

params! {
    struct MoveParams {
        /// The axes to move.
        source: Tuple,
        /// Where each of them ends up.
        destination: Tuple,
    }
}

params! {
    struct FlipParams {
        /// The axes to reverse. None means all of them.
        axis: Tuple,
    }
}

params! {
    struct RotateParams {
        /// The number of quarter turns.
        k: i32 = "1",
        /// The two axes of the plane. A turn leads from the first toward the second.
        axes: Option<Tuple> = "None",
    }
}

params! {
    struct RollParams {
        /// The number of places to move by: one for all axes, or one for each.
        shift: Option<Tuple> = "None",
        /// The axes. With None, elements move through the flattened array.
        axis: Option<Tuple> = "None",
    }
}

fn transposed_axes(p: &TransposeParams, rank: usize) -> Result<Shape> {
    if p.axes.is_none() {
        return Ok((0..rank).rev().collect());
    }
    ensure!(p.axes.len() == rank, "axes {} do not fit {rank} dimensions", show(&p.axes));
    let axes = resolve_axes(&p.axes, rank)?;
    let is_complete = (0..rank).all(|axis| axes.contains(&axis));
    ensure!(is_complete, Value: "an axis is repeated in {}", show(&p.axes));
    Ok(axes)
}

fn moved_axes(p: &MoveParams, rank: usize) -> Result<Shape> {
    let (from, to) = (distinct_axes(&p.source, rank)?, distinct_axes(&p.destination, rank)?);
    ensure!(from.len() == to.len(), "source and destination must be equally long");
    let mut staying = (0..rank).filter(|axis| !from.contains(axis));
    let moved_to = |place| to.iter().position(|&other| other == place).map(|i| from[i]);
    Ok((0..rank).filter_map(|place| moved_to(place).or_else(|| staying.next())).collect())
}

/// Some axes reversed, then all put in an order.
struct Turn {
    reversed: Shape,
    order: Shape,
}

impl Turn {
    fn apply(&self, layout: &Layout) -> Layout {
        flip(layout, &self.reversed).permute(&self.order)
    }
}

fn mirror(p: &FlipParams, rank: usize) -> Result<Turn> {
    let order: Shape = (0..rank).collect();
    let reversed = if p.axis.is_none() { order.clone() } else { resolve_axes(&p.axis, rank)? };
    Ok(Turn { reversed, order })
}

fn rotation(p: &RotateParams, rank: usize) -> Result<Turn> {
    let [from, toward] = distinct_axes(p.axes.as_deref().unwrap_or_default(), rank)?[..] else {
        bail!("axes must name two axes")
    };
    let mut order: Shape = (0..rank).collect();
    if p.k % 2 != 0 {
        order.swap(from, toward);
    }
    let reversed: [&[usize]; 4] = [&[], &[toward], &[from, toward], &[from]];
    Ok(Turn { reversed: reversed[p.k.rem_euclid(4) as usize].into(), order })
}

fn turning<P: Params>(op: Op<P>, turn: fn(&P, usize) -> Result<Turn>) -> OpDef {
    op.shapes(once_known(move |p, shapes| {
        Ok(turn(p, shapes[0].len())?.apply(&Layout::plain(&shapes[0])).shape)
    }))
    .gradient(move |p, b| {
        let shape = b.input(0).shape();
        let turn = turn(p, shape.len())?;
        b.set(0, b.head(0).placed_in(&shape, move |layout| turn.apply(layout)));
        Ok(())
    })
    .view(move |p, x, _, _| Ok(x.with_layout(turn(p, x.rank())?.apply(x.layout()))))
}

impl RollParams {
    /// The shape in which elements move, and how far they go along each of its axes.
    fn moves(&self, shape: &[usize]) -> Result<(Shape, Shape)> {
        let (shape, axes) = match &self.axis {
            Some(axes) => (Shape::from(shape), &**axes),
            None => (Shape::from_elem(shape.iter().product(), 1), &[0][..]),
        };
        let shifts = self.shift.as_deref().unwrap_or_default();
        ensure!(
            [1, axes.len()].contains(&shifts.len()),
            "shift must hold one number, or one for each axis"
        );
        let mut distances = Shape::from_elem(0, shape.len());
        for (&axis, shift) in axes.iter().zip(shifts.iter().cycle()) {
            let axis = resolve_axis(axis, shape.len())?;
            let extent = shape[axis].max(1);
            distances[axis] = (distances[axis] + shift.rem_euclid(extent as i64) as usize) % extent;
        }
        Ok((shape, distances))
    }

    /// Cuts both arrays into the blocks that move together, and copies `(from, to)` for each.
    fn for_each_block(
        &self,
        before: &Tensor,
        after: &Tensor,
        copy: fn(&Tensor, &Tensor) -> Result<()>,
    ) -> Result<()> {
        let (shape, distances) = self.moves(before.shape())?;
        let mut blocks = vec![(before.reshape(&shape)?, after.reshape(&shape)?)];
        for (axis, &wrapped) in distances.iter().enumerate().filter(|(_, distance)| **distance > 0)
        {
            let rest = shape[axis] - wrapped;
            let halves = |(from, to): &(Tensor, Tensor)| {
                [(0, wrapped, rest), (rest, 0, wrapped)].map(|(start, target, count)| {
                    (from.narrow(axis, start, count), to.narrow(axis, target, count))
                })
            };
            blocks = blocks.iter().flat_map(halves).collect();
        }
        blocks.iter().try_for_each(|(from, to)| copy(from, to))
    }

    fn roll(&self, out: &Tensor, x: &Tensor) -> Result<()> {
        self.for_each_block(x, out, |from, to| to.assign(from))
    }
}

fn roll_gradient(p: &RollParams, b: &Backward) -> Result<()> {
    let (head, forth, back) = (b.head(0), p.clone(), p.clone());
    let gradient = head.linear(
        "_backward_roll",
        &[],
        &head.shape(),
        move |out, inputs| back.for_each_block(out, &inputs[0], |from, to| from.assign(to)),
        move |out, inputs| forth.roll(out, &inputs[0]),
    );
    b.set(0, gradient);
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        permuting(Op::new("_np_transpose", "Permutes the axes.").inputs(&["a"]), transposed_axes),
        permuting(
            Op::new("_np_moveaxis", "Moves some axes, and keeps the others in order.")
                .inputs(&["a"]),
            moved_axes,
        ),
        turning(Op::new("_npi_flip", "Reverses the order of elements along some axes."), mirror),
        turning(
            Op::new("_npi_rot90", "Rotates by quarter turns in the plane of two axes."),
            rotation,
        ),
        Op::<RollParams>::new(
            "_np_roll",
            "Moves elements along axes. Those that leave come round.",
        )
        .shapes(|p, inputs, outputs| {
            infer::unify(inputs, outputs)?;
            inputs[0].rank().map_or(Ok(()), |rank| p.moves(&Shape::from_elem(1, rank)).map(drop))
        })
        .gradient(roll_gradient)
        .compute(|p, call| p.roll(&call.outputs[0], &call.inputs[0])),
    ]
}
