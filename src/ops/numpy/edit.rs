//! Inserting and deleting positions of an axis.

use super::along_axis::{along, resized, shape_along, take};
use super::once_known;
use crate::base::Layout;
use crate::base::room::CollectLarge;
use crate::ops::prelude::*;
use crate::ops::shape::type_of_first;

params! {
    struct DeleteParams {
        /// The start of a slice of positions.
        start: Option<i32> = "None",
        /// The end of that slice.
        stop: Option<i32> = "None",
        /// The step of that slice. Giving it selects the slice.
        step: Option<i32> = "None",
        /// A single position. With neither this nor a step, obj holds the positions.
        int_ind: Option<i32> = "None",
        /// The axis. With None the array is flattened first.
        axis: Option<i32> = "None",
    }
}

params! {
    struct InsertParams {
        /// A number to insert, in place of the array of values.
        val: Option<f64> = "None",
        /// The start of a slice of positions.
        start: Option<i32> = "None",
        /// The end of that slice.
        stop: Option<i32> = "None",
        /// The step of that slice.
        step: Option<i32> = "None",
        /// A single position.
        int_ind: Option<i32> = "None",
        /// The axis. With None the array is flattened first.
        axis: Option<i32> = "None",
    }
}

/// The positions that a Python slice selects on an axis.
fn sliced(
    [start, stop, step]: [Option<i32>; 3],
    extent: usize,
) -> Result<impl ExactSizeIterator<Item = usize>> {
    let (extent, step) = (extent as i64, i64::from(step.unwrap_or(1)));
    ensure!(step != 0, "the step of a slice cannot be 0");
    let (low, high) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
    let bound =
        |index: i32| (i64::from(index) + if index < 0 { extent } else { 0 }).clamp(low, high);
    let (first, end) = if step > 0 { (low, high) } else { (high, low) };
    let (first, end) = (start.map_or(first, bound), stop.map_or(end, bound));
    let count =
        (((end - first) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs() as usize);
    Ok((0..count).map(move |i| (first + i as i64 * step) as usize))
}

/// A position below `limit`, where a negative index counts back from `extent`.
fn position(index: i64, extent: usize, limit: usize) -> Result<usize> {
    let position = if index < 0 { index + extent as i64 } else { index };
    let inside = (0..limit as i64).contains(&position);
    ensure!(inside, "index {index} is out of bounds for an axis of size {extent}");
    Ok(position as usize)
}

impl DeleteParams {
    /// Where the positions are an array, those that are negative or too large are ignored.
    fn remaining(&self, extent: usize, inputs: &[Tensor]) -> Result<Vec<usize>> {
        let marks = inputs[0].scratch(&[extent], DType::U8)?;
        marks.fill(1.0)?;
        marks.update::<u8>(|stays| {
            let mut delete = |position: usize| stays.get_mut(position).map_or((), |mark| *mark = 0);
            match (self.step, self.int_ind) {
                (Some(_), _) => {
                    sliced([self.start, self.stop, self.step], extent)?.for_each(delete)
                }
                (None, Some(index)) => delete(position(index.into(), extent, extent)?),
                (None, None) => {
                    inputs[1].read::<i64>()?.iter().for_each(|&index| delete(index as usize))
                }
            }
            Ok(())
        })?;
        marks.marked_positions()
    }

    fn sizes(&self, inputs: &[Tensor]) -> Result<Vec<Shape>> {
        let (shape, axis) = shape_along(inputs[0].shape(), self.axis)?;
        Ok(vec![resized(&shape, axis, self.remaining(shape[axis], inputs)?.len())])
    }
}

/// Where an insertion takes its positions from.
#[derive(Clone, Copy, PartialEq)]
enum Places {
    Number,
    Slice,
    Array,
}

/// The shapes of an insertion.
struct Insertion {
    /// Of the array, flattened if there is no axis.
    shape: Shape,
    axis: usize,
    /// The values get this shape, which has the array's rank, before they broadcast.
    values: Shape,
    /// The axis of `values` that runs along `axis`.
    values_axis: usize,
    /// The number of slices that are inserted.
    count: usize,
}

impl Insertion {
    fn new(p: &InsertParams, places: Places, shapes: &[Shape]) -> Result<Self> {
        let (shape, axis) = shape_along(&shapes[0], p.axis)?;
        let given = if p.val.is_some() { &[][..] } else { &shapes[1] };
        let (surplus, own) = given.split_at(given.len().saturating_sub(shape.len()));
        ensure!(surplus.iter().all(|&extent| extent == 1), "values has too many dimensions");
        let values: Shape = [&Shape::from_elem(1, shape.len() - own.len()), own].concat().into();
        let list = match places {
            Places::Number => None,
            Places::Slice => Some(sliced([p.start, p.stop, p.step], shape[axis])?.len()),
            Places::Array => match shapes[shapes.len() - 1][..] {
                [] => None,
                [len] => Some(len),
                _ => bail!("obj must be a number or a vector"),
            },
        };
        // As in NumPy, the values for a lone number are a list of slices.
        let values_axis = if list.is_none() { 0 } else { axis };
        let count = list.filter(|&len| len != 1).unwrap_or(values[values_axis]);
        Layout::plain(&values)
            .move_axis(values_axis, axis)
            .broadcast_to(&resized(&shape, axis, count))?;
        if let (Places::Number, Some(index)) = (places, p.int_ind) {
            position(index.into(), shape[axis], shape[axis] + 1)?;
        }
        Ok(Self { shape, axis, values, values_axis, count })
    }
}

fn insert(p: &InsertParams, places: Places, call: &Call) -> Result<()> {
    let shapes: Vec<Shape> = call.inputs.iter().map(|input| input.shape().into()).collect();
    let Insertion { shape, axis, values, values_axis, count } = Insertion::new(p, places, &shapes)?;
    let (out, extent) = (&call.outputs[0], shape[axis]);
    let gap = |index: &i64| position(*index, extent, extent + 1);
    let gaps: Vec<usize> = match places {
        Places::Number => {
            vec![gap(&p.int_ind.ok_or_else(|| error!("int_ind is missing"))?.into())?]
        }
        Places::Slice => sliced([p.start, p.stop, p.step], extent)?.collect_large(),
        Places::Array => {
            call.inputs[shapes.len() - 1].read()?.iter().map(gap).try_collect_large()?
        }
    };
    let joined = out.scratch(out.shape(), out.dtype())?;
    joined.narrow(axis, 0, extent).assign(&call.inputs[0].reshape(&shape)?)?;
    let added = joined.narrow(axis, extent, count);
    match p.val {
        Some(value) => added.fill(value)?,
        None => added.assign(&call.inputs[1].reshape(&values)?.move_axis(values_axis, axis))?,
    }
    // A new slice goes before the old one at its position, and after the new ones listed earlier.
    let mut order = (0..extent + count).collect_large();
    order.sort_unstable_by_key(|&i| {
        i.checked_sub(extent).map_or((i, count), |new| (gaps[new % gaps.len()], new))
    });
    take(out, &joined, axis, &order)
}

fn inserting(name: &'static str, about: &'static str, places: Places) -> OpDef {
    let names = &["arr", "values", "obj"][..if places == Places::Array { 3 } else { 2 }];
    Op::<InsertParams>::new(name, about)
        .inputs(names)
        .listed_inputs(move |p| {
            let used = names.iter().filter(|name| **name != "values" || p.val.is_none());
            used.map(|name| name.to_string()).collect()
        })
        .shapes(once_known(move |p, shapes| {
            let Insertion { shape, axis, count, .. } = Insertion::new(p, places, shapes)?;
            Ok(resized(&shape, axis, shape[axis] + count))
        }))
        .types(move |p, inputs, outputs| {
            let index_type = inputs[inputs.len() - 1].filter(|_| places == Places::Array);
            ensure!(!index_type.is_some_and(DType::is_float), "obj must hold integers");
            type_of_first(p, inputs, outputs)
        })
        .compute(move |p, call| insert(p, places, call))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<DeleteParams>::new("_npi_delete", "Leaves out some positions of an axis.")
            .inputs(&["arr", "obj"])
            .input_count(|p| if p.step.or(p.int_ind).is_some() { 1 } else { 2 })
            .shapes(|_, _, _| Ok(()))
            .types(type_of_first)
            .sized_by_data(DeleteParams::sizes)
            .compute(|p, call| {
                let (x, axis) = along(&call.inputs[0], p.axis)?;
                take(&call.outputs[0], &x, axis, &p.remaining(x.shape()[axis], call.inputs)?)
            }),
        inserting("_npi_insert_scalar", "Inserts values before one position.", Places::Number),
        inserting(
            "_npi_insert_slice",
            "Inserts values before the positions of a slice.",
            Places::Slice,
        ),
        inserting(
            "_npi_insert_tensor",
            "Inserts values before the positions in obj.",
            Places::Array,
        ),
    ]
}
