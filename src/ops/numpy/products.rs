//! Products of two arrays.

use super::contraction::{Contraction, Labels, contracting};
use crate::base::params::Params;
use crate::ops::prelude::*;
use crate::ops::shape::distinct_axes;

params! {
    struct PairedAxesParams {
        /// The axes of a to sum over.
        a_axes_summed: Tuple,
        /// The axis of b that runs with each of those.
        b_axes_summed: Tuple,
    }
}

params! {
    struct AxisCountParams {
        /// So many of the last axes of a run with the first axes of b.
        axes: i32,
    }
}

/// Sums over pairs of axes. A scalar has none, and just scales the other operand.
fn paired(ranks: &[usize], of_a: &[i64], of_b: &[i64]) -> Result<Contraction> {
    let (of_a, of_b) = if ranks.contains(&0) { Default::default() } else { (of_a, of_b) };
    ensure!(of_a.len() == of_b.len(), "axes {} and {} do not pair up", show(of_a), show(of_b));
    let (of_a, of_b) = (distinct_axes(of_a, ranks[0])?, distinct_axes(of_b, ranks[1])?);
    let (a, mut b): (Labels, Labels) =
        ((0..ranks[0]).collect(), (ranks[0]..).take(ranks[1]).collect());
    of_a.iter().zip(of_b).for_each(|(&label, axis)| b[axis] = label);
    let output = a.iter().chain(&b).copied().filter(|label| !of_a.contains(label)).collect();
    Ok(Contraction { operands: vec![a, b], output, broadcast_below: 0 })
}

fn by_axis_count(p: &AxisCountParams, ranks: &[usize]) -> Result<Contraction> {
    let count = if ranks.contains(&0) { 0 } else { i64::from(p.axes) };
    let fits = (0..=ranks[0].min(ranks[1]) as i64).contains(&count);
    ensure!(fits, "cannot sum over {count} axes of arrays of ranks {}", show(ranks));
    paired(ranks, &(-count..0).collect::<Dims>(), &(0..count).collect::<Dims>())
}

fn stacked_matrices(_: &(), ranks: &[usize]) -> Result<Contraction> {
    ensure!(!ranks.contains(&0), "a scalar is not a matrix: use multiply");
    let batch_rank = ranks[0].max(ranks[1]).saturating_sub(2);
    let [row, depth, column] = [0, 1, 2].map(|i| batch_rank + i);
    let labels = |rank: usize, matrix: [usize; 2]| match rank {
        1 => Labels::from_elem(depth, 1),
        _ => (batch_rank + 2 - rank..batch_rank).chain(matrix).collect(),
    };
    let own = [(ranks[0] > 1).then_some(row), (ranks[1] > 1).then_some(column)];
    Ok(Contraction {
        operands: vec![labels(ranks[0], [row, depth]), labels(ranks[1], [depth, column])],
        output: (0..batch_rank).chain(own.into_iter().flatten()).collect(),
        broadcast_below: batch_rank,
    })
}

fn of_two<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    Op::new(name, about).inputs(&["a", "b"])
}

pub fn ops() -> Vec<OpDef> {
    vec![
        contracting(
            of_two("_np_dot", "Sums products over the last axis of a and the last but one of b."),
            |(), ranks| paired(ranks, &[-1], &[if ranks[1] > 1 { -2 } else { 0 }]),
        ),
        contracting(
            of_two("_npi_matmul", "The product of matrices, or of stacks of them that broadcast.")
                .outputs(&["out"], |_| 1),
            stacked_matrices,
        ),
        contracting(
            of_two("_npi_tensordot", "Sums products over pairs of axes."),
            |p: &PairedAxesParams, ranks| paired(ranks, &p.a_axes_summed, &p.b_axes_summed),
        ),
        contracting(
            of_two("_npi_tensordot_int_axes", "Sums products over the axes where a and b meet."),
            by_axis_count,
        ),
    ]
}
