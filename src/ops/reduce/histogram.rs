//! Counting the values that fall into each of a row of bins.

use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::tensor::reduce::Fold;

params! {
    struct HistogramParams {
        /// The number of bins of equal width. If it is left out, the input bins holds the edges.
        bin_cnt: Option<i32> = "None",
        /// With bin_cnt, the lowest and the highest edge.
        range: Option<Vec<f64>> = "None",
    }
}

impl HistogramParams {
    /// The number of equal bins and their outer edges, or `None` where the edges are an input.
    fn equal_bins(&self) -> Result<Option<(usize, f64, f64)>> {
        match (self.bin_cnt, self.range.as_deref()) {
            (None, None) => Ok(None),
            (Some(count), Some(&[low, high])) => {
                ensure!(count > 0, "bin_cnt must be positive, not {count}");
                let is_valid = low <= high && low.is_finite() && high.is_finite();
                ensure!(is_valid, "the range ({low}, {high}) must be finite and in order");
                let widening = if low == high { 0.5 } else { 0.0 };
                Ok(Some((count as usize, low - widening, high + widening)))
            }
            (Some(_), Some(range)) => bail!("range must be two numbers, not {}", show(range)),
            _ => bail!("bin_cnt and range must be given together"),
        }
    }
}

fn shapes(
    p: &HistogramParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let edges = match p.equal_bins()? {
        Some((count, ..)) => count as i64 + 1,
        None => infer::with_rank(&inputs[1], 1, "bins")?[0],
    };
    ensure!(edges == UNKNOWN || edges >= 2, "bins must hold at least 2 edges");
    outputs[0].merge(&[if edges == UNKNOWN { UNKNOWN } else { edges - 1 }])?;
    outputs[1].merge(&[edges])
}

/// A bin holds its lower edge, and the last bin its upper edge too.
fn count<T: Element>(counts: &mut [i64], edges: &[T], values: impl Iterator<Item = T>) {
    let last = counts.len() - 1;
    let low = edges[0].to_f64();
    let bins_per_unit = counts.len() as f64 / (edges[last + 1].to_f64() - low);
    counts.fill(0);
    for value in values {
        // For equal bins the guess is nearly always right. The edges decide.
        let guess = (((value.to_f64() - low) * bins_per_unit) as usize).min(last);
        let is_right = edges[guess] <= value && value < edges[guess + 1];
        let search = || edges[1..=last].partition_point(|&edge| edge <= value);
        counts[if is_right { guess } else { search() }] += 1;
    }
}

fn histogram(p: &HistogramParams, call: &Call) -> Result<()> {
    let (x, edges, equal_bins) = (&call.inputs[0], &call.outputs[1], p.equal_bins()?);
    match equal_bins {
        Some((bins, low, high)) => edges.write::<f64>(|edges| {
            for (i, edge) in edges.iter_mut().enumerate() {
                *edge = (low * (bins - i) as f64 + high * i as f64) / bins as f64;
            }
            Ok(())
        })?,
        None => edges.assign(&call.inputs[1])?,
    }
    with_compute_type!(x.dtype(), T => {
        let (values, edges) = (&*x.read::<T>()?, &*edges.read::<T>()?);
        ensure!(equal_bins.is_some() || edges.is_sorted(), "the bins' edges must not decrease");
        let is_inside = |value: &T| match equal_bins {
            Some((_, low, high)) => (low..=high).contains(&value.to_f64()),
            None => (edges[0]..=edges[edges.len() - 1]).contains(value),
        };
        // Each part has counts of its own, which must be few beside its values.
        let bins = edges.len() - 1;
        let part_len = (values.len() / 16).max(16 * bins).max(1 << 15);
        let parts = x.scratch(&[values.len().div_ceil(part_len).max(1), bins], DType::I64)?;
        parts.write(|all| {
            parallel_chunks(all, bins, 8 * part_len, |part, counts| {
                let own = values[part * part_len..].iter().take(part_len);
                count(counts, edges, own.copied().filter(is_inside))
            });
            Ok(())
        })?;
        call.outputs[0].insert_axis(0).reduce(Fold::Sum, &parts)
    })
}

pub fn op() -> OpDef {
    Op::<HistogramParams>::new(
        "_histogram",
        "The number of values in each bin, and the bins' edges.",
    )
    .aliases(&["_npi_histogram"])
    .inputs(&["data", "bins"])
    .input_count(|p| if p.bin_cnt.is_some() { 1 } else { 2 })
    .numbered_outputs(|_| 2)
    .advertise("range", Some(", optional, default=None"))
    .shapes(shapes)
    .types(|_, inputs, outputs| {
        infer::set_type(&mut outputs[0], DType::I64)?;
        infer::unify_types(inputs, &mut outputs[1..])
    })
    .cost(|inputs, _| inputs[0].len().saturating_mul(8))
    .compute(histogram)
}
