//! Chooses where to clip a layer's values, so that their codes lose the least information.

use super::prelude::*;
use crate::base::room;
use crate::engine::parallel_chunks;

params! {
    struct EntropyParams {
        /// The number of codes that the values between the two thresholds share.
        num_quantized_bins: i32 = "255",
    }
}

/// What a bin of no values counts as, so that the divergence is finite.
const EMPTY_BIN: f64 = 1e-4;

/// The Kullback-Leibler divergence from the values, clipped to `kept`, to what so many codes keep of
/// those within it. `outside` counts the values on each side.
fn divergence(kept: &[f32], outside: [f64; 2], levels: usize) -> f64 {
    let (width, last) = (kept.len() / levels, kept.len() - 1);
    let clipped = |bin: usize| {
        f64::from(kept[bin])
            + if bin == 0 { outside[0] } else { 0.0 }
            + if bin == last { outside[1] } else { 0.0 }
    };
    let (mut clipped_total, mut coded_total, mut weighted_logs) = (0.0, 0.0, 0.0);
    let mut has_values = false;
    for level in 0..levels {
        // The last code takes the bins that are left over. Each spreads its values evenly.
        let bins =
            level * width..if level + 1 == levels { kept.len() } else { (level + 1) * width };
        let used = kept[bins.clone()].iter().filter(|&&count| count > 0.0);
        let (total, count) =
            used.fold((0.0, 0), |(total, count), &bin| (total + f64::from(bin), count + 1));
        has_values |= count > 0;
        for given in bins.map(clipped) {
            let coded = if given > 0.0 && count > 0 { total / f64::from(count) } else { EMPTY_BIN };
            (clipped_total, coded_total) =
                (clipped_total + given.max(EMPTY_BIN), coded_total + coded);
            weighted_logs += if given > 0.0 { given * (given / coded).ln() } else { 0.0 };
        }
    }
    if has_values {
        weighted_logs / clipped_total + (coded_total / clipped_total).ln()
    } else {
        f64::INFINITY
    }
}

/// The threshold and its divergence. The histogram lies evenly around zero.
fn best_threshold(counts: &[f32], edges: &[f32], levels: usize) -> [f32; 2] {
    let (middle, first) = (counts.len() / 2, levels / 2);
    let total = |bins: &[f32]| bins.iter().copied().map(f64::from).sum::<f64>();
    // Nothing but zeros gives no range. A threshold of zero has that measured on each call.
    if total(&counts[..middle]) + total(&counts[middle + 1..]) == 0.0 {
        return [0.0; 2];
    }
    let mut divergences = room::filled(0.0, middle + 1 - first);
    parallel_chunks(&mut divergences, 1, 8 * counts.len(), |index, out| {
        let (start, end) = (middle - first - index, middle + first + index + 1);
        out[0] = divergence(
            &counts[start..end],
            [total(&counts[..start]), total(&counts[end..])],
            levels,
        );
    });
    let (index, least) = divergences
        .into_iter()
        .enumerate()
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .expect("there is a candidate");
    [edges[middle + first + index + 1], least as f32]
}

pub fn ops() -> Vec<OpDef> {
    let op = Op::<EntropyParams>::new("_contrib_calibrate_entropy", "The threshold at which to clip values of this histogram, by the Kullback-Leibler divergence.")
        .inputs(&["hist", "hist_edges"])
        .outputs(&["threshold", "divergence"], |_| 2)
        .shapes(|_, _, outputs| codes::are_numbers(outputs))
        .types(|_, inputs, outputs| codes::are_of(DType::F32, inputs).and_then(|()| codes::are_of(DType::F32, outputs)))
        .cost(|inputs, _| inputs[0].len().saturating_pow(2))
        .compute(|p, call| {
            let (counts, edges) = (call.inputs[0].read::<f32>()?, call.inputs[1].read::<f32>()?);
            let (bins, levels) = (counts.len(), usize::try_from(p.num_quantized_bins).unwrap_or(0));
            ensure!(bins % 2 == 1 && edges.len() == bins + 1, "hist must have an odd number of bins, and hist_edges one more");
            ensure!((1..=bins).contains(&levels), "num_quantized_bins must be from 1 to the {bins} bins of hist");
            ensure!(counts.iter().all(|count| (0.0..f32::INFINITY).contains(count)), "hist must hold counts");
            let results = best_threshold(&counts, &edges, levels);
            call.outputs.iter().zip(results).try_for_each(|(out, result)| out.fill(f64::from(result)))
        });
    vec![op]
}
