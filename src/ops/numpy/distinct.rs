//! Finding and counting the distinct values of an array.

use super::along_axis::{along, resized, take};
use crate::base::room::{self, CollectLarge};
use crate::ops::prelude::*;

params! {
    struct UniqueParams {
        /// Also give where each value first appears.
        return_index: bool = "0",
        /// Also give, for each element, the number of its value.
        return_inverse: bool = "0",
        /// Also give how often each value appears.
        return_counts: bool = "0",
        /// Compare whole slices of this axis. With None the array is flattened.
        axis: Option<i32> = "None",
    }
}

params! {
    struct BincountParams {
        /// The least length of the result.
        minlength: i32 = "0",
        /// Add up a weight for each element, instead of counting.
        has_weights: bool = "0",
    }
}

/// An integer that sorts as the number does. The two zeros are one, and every NaN comes last.
pub fn order_key(value: f64) -> i64 {
    let magnitude = value.abs().to_bits() as i64;
    if value.is_nan() {
        i64::MAX
    } else if value < 0.0 {
        -magnitude
    } else {
        magnitude
    }
}

/// The slices of an array along an axis, sorted into groups of equal ones.
#[derive(Default)]
struct Groups {
    first: Vec<usize>,
    group_of: Vec<usize>,
    counts: Vec<usize>,
}

impl Groups {
    fn new(x: &Tensor, axis: usize) -> Result<Self> {
        if x.len() == 0 {
            return Ok(Self::default());
        }
        let (mut slices, count) = (x.move_axis(axis, 0), x.shape()[axis]);
        if x.dtype().is_float() {
            let values = slices.read::<f64>()?;
            let values = &*values;
            slices = x.scratch(&[x.len()], DType::I64)?;
            slices.tabulate(|i| order_key(values[i]))?;
        }
        let (keys, slice_len) = (&*slices.read::<i64>()?, x.len() / count);
        let rest = |slice: usize| &keys[slice * slice_len..][1..slice_len];
        // Carrying the first key along spares the sort most of its random reads.
        let mut sorted = (0..count).map(|slice| (keys[slice * slice_len], slice)).collect_large();
        let compare = |a: &(i64, usize), b: &(i64, usize)| {
            a.0.cmp(&b.0).then_with(|| rest(a.1).cmp(rest(b.1)))
        };
        sorted.sort_unstable_by(compare);
        let mut groups = Self { group_of: room::filled(0, count), ..Self::default() };
        for (number, members) in sorted.chunk_by(|a, b| compare(a, b).is_eq()).enumerate() {
            members.iter().for_each(|&(_, slice)| groups.group_of[slice] = number);
            let first = members.iter().map(|&(_, slice)| slice).min();
            room::extend(&mut groups.first, first);
            room::push(&mut groups.counts, members.len());
        }
        Ok(groups)
    }
}

impl UniqueParams {
    fn wanted(&self) -> [bool; 3] {
        [self.return_index, self.return_inverse, self.return_counts]
    }

    fn output_count(&self) -> usize {
        1 + self.wanted().into_iter().filter(|&wanted| wanted).count()
    }

    /// The outputs after the first.
    fn lists<'a>(&self, groups: &'a Groups) -> impl Iterator<Item = &'a Vec<usize>> + use<'a> {
        let all = [&groups.first, &groups.group_of, &groups.counts];
        all.into_iter().zip(self.wanted()).filter_map(|(list, wanted)| wanted.then_some(list))
    }

    fn sizes(&self, inputs: &[Tensor]) -> Result<Vec<Shape>> {
        let (x, axis) = along(&inputs[0], self.axis)?;
        let groups = Groups::new(&x, axis)?;
        let values = match groups.first.len() {
            0 => Shape::from_elem(0, 1),
            count => resized(x.shape(), axis, count),
        };
        let lists = self.lists(&groups).map(|list| Shape::from_elem(list.len(), 1));
        Ok([values].into_iter().chain(lists).collect())
    }
}

fn unique(p: &UniqueParams, call: &Call) -> Result<()> {
    let (x, axis) = along(&call.inputs[0], p.axis)?;
    let groups = Groups::new(&x, axis)?;
    take(&call.outputs[0], &x, axis, &groups.first)?;
    let mut lists = call.outputs[1..].iter().zip(p.lists(&groups));
    lists.try_for_each(|(out, list)| out.tabulate(|i| list[i] as i64))
}

fn bin_count(p: &BincountParams, inputs: &[Tensor]) -> Result<Vec<Shape>> {
    let x = &inputs[0];
    ensure!(x.rank() <= 1 && !x.dtype().is_float(), "data must be a vector of integers");
    let fits = inputs.iter().all(|input| input.shape() == x.shape());
    ensure!(fits, "weights must have the shape of the data, {}", show(x.shape()));
    let mut count =
        usize::try_from(p.minlength).map_err(|_| error!("minlength cannot be negative"))?;
    for &value in x.read::<i64>()?.iter() {
        ensure!(value >= 0, "data cannot be negative, but holds {value}");
        count = count.max(value as usize + 1);
    }
    Ok(vec![Shape::from_elem(count, 1)])
}

fn add_to_bins<T: Element>(call: &Call, add: fn(T, T) -> T) -> Result<()> {
    let (x, out) = (&call.inputs[0], &call.outputs[0]);
    let weights =
        call.inputs.get(1).map_or_else(|| out.constant(1.0), |weights| Ok(weights.clone()))?;
    let (bins, weights) = (x.read::<i64>()?, weights.read::<T>()?);
    out.write::<T>(|totals| {
        totals.fill(T::default());
        for (&bin, &weight) in bins.iter().zip(weights.iter().cycle()) {
            let total =
                totals.get_mut(bin as usize).ok_or_else(|| error!("there is no bin {bin}"))?;
            *total = add(*total, weight);
        }
        Ok(())
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<UniqueParams>::new(
            "_npi_unique",
            "The distinct values, in order. NaN is one value, the last.",
        )
        .outputs(&["output0", "output1", "output2", "output3"], UniqueParams::output_count)
        .output_count(UniqueParams::output_count)
        .shapes(|_, _, _| Ok(()))
        .types(|p, inputs, outputs| {
            infer::unify_types(inputs, &mut outputs[..1])?;
            super::giving(DType::I64)(p, inputs, &mut outputs[1..])
        })
        .sized_by_data(UniqueParams::sizes)
        .zero_gradient()
        .compute(unique),
        Op::<BincountParams>::new("_npi_bincount", "How often each integer from 0 up appears.")
            .inputs(&["data", "weights"])
            .input_count(|p| 1 + usize::from(p.has_weights))
            .shapes(|_, _, _| Ok(()))
            .types(|p, inputs, outputs| {
                infer::unify_types(&mut inputs[p.has_weights.into()..], outputs)
            })
            .sized_by_data(bin_count)
            .zero_gradient()
            .compute(|_, call| match call.outputs[0].dtype().is_float() {
                true => add_to_bins(call, |a: f64, b| a + b),
                false => add_to_bins(call, i64::wrapping_add),
            }),
    ]
}
