//! Pairing anchors with the true boxes, for training.

use super::geometry::{Corners, area, box_at, encode, intersection, overlap, to_centered};
use super::suppression::{best_first, limit_of};
use crate::base::room::{self, CollectLarge};
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::ops::spatial::real::{Real, for_real};
use crate::ops::spatial::{extents, shape_of};
use std::array::from_fn;

params! {
    struct MatchingParams {
        /// Prefer low scores, not high ones.
        is_ascend: bool = "0",
        /// Only scores that are better than this make a pair.
        threshold: f32,
        /// If positive, the largest number of pairs.
        topk: i32 = "-1",
    }
}

params! {
    struct TargetParams {
        /// If positive, an anchor is positive when its intersection over union is above this.
        overlap_threshold: f32 = "0.5",
        /// The class of an anchor that is neither positive nor negative.
        ignore_label: f32 = "-1",
        /// The number of negatives for each positive. Unless positive, all others are negative.
        negative_mining_ratio: f32 = "-1",
        /// Only an anchor whose intersection over union is below this is mined as a negative.
        negative_mining_thresh: f32 = "0.5",
        /// The least number of negatives to mine.
        minimum_negative_samples: i32 = "0",
        /// The divisors of the four offsets.
        variances: Vec<f32> = "[0.1,0.1,0.2,0.2]",
    }
}

/// Pairs of a row and a column of a matrix, best first, that use no row or column twice.
fn greedy_pairs<T: Real>(
    scores: impl Iterator<Item = T>,
    [rows, columns]: [usize; 2],
    threshold: T,
) -> impl Iterator<Item = (usize, usize)> {
    let order = best_first(scores.enumerate().filter(|&(_, score)| score > threshold), usize::MAX);
    let (mut row_is_taken, mut column_is_taken) =
        (room::filled(false, rows), room::filled(false, columns));
    order.into_iter().map(move |at| (at / columns, at % columns)).filter(move |&(row, column)| {
        let is_free = !row_is_taken[row] && !column_is_taken[column];
        row_is_taken[row] |= is_free;
        column_is_taken[column] |= is_free;
        is_free
    })
}

fn matching_shapes(
    _: &MatchingParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    match inputs[0].dims().as_deref() {
        None => Ok(()),
        Some([batch @ .., rows, columns]) => {
            outputs[0].merge(&[batch, &[*rows]].concat())?;
            outputs[1].merge(&[batch, &[*columns]].concat())
        }
        Some(_) => bail!("data must have at least 2 dimensions, but has shape {}", inputs[0]),
    }
}

fn matching(p: &MatchingParams, call: &Call) -> Result<()> {
    let (data, sign) = (&call.inputs[0], if p.is_ascend { -1.0 } else { 1.0 });
    let size = [2, 1].map(|from_end| data.shape()[data.rank() - from_end]);
    let (scores, len) = (&*data.read::<f64>()?, size[0] * size[1]);
    let mut pairs = room::filled(Vec::new(), scores.len() / len.max(1));
    parallel_chunks(&mut pairs, 1, len * 20, |matrix, pairs| {
        let scores = scores[matrix * len..][..len].iter().map(|score| sign * score);
        let all = greedy_pairs(scores, size, sign * f64::from(p.threshold));
        pairs[0] = all.take(limit_of(p.topk)).map(<[usize; 2]>::from).collect_large();
    });
    (0..2).try_for_each(|side| {
        call.outputs[side].write::<i64>(|partners| {
            partners.fill(-1);
            for (partners, pairs) in partners.chunks_mut(size[side].max(1)).zip(&pairs) {
                pairs.iter().for_each(|pair| partners[pair[side]] = pair[1 - side] as i64);
            }
            Ok(())
        })
    })
}

fn target_shapes(
    p: &TargetParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.variances.len() == 4, "variances must be 4 numbers, but is {}", show(&p.variances));
    let can_mine = p.negative_mining_ratio <= 0.0 || p.negative_mining_thresh > 0.0;
    ensure!(can_mine, "negative_mining_thresh must be positive");
    inputs[0].merge(&[1, UNKNOWN, 4]).map_err(|error| error.within("anchor"))?;
    let ([_, anchors, _], [batch, _, row_len]) =
        (extents(&inputs[0], "anchor")?, extents(&inputs[1], "label")?);
    ensure!(row_len == UNKNOWN || row_len >= 5, "a label needs 5 numbers, not {row_len}");
    inputs[2].merge(&[batch, UNKNOWN, anchors]).map_err(|error| error.within("cls_pred"))?;
    let [batch, classes, anchors] = extents(&inputs[2], "cls_pred")?;
    ensure!(classes != 0, "cls_pred must have a class for the background");
    outputs[..2].iter_mut().try_for_each(|out| out.merge(&[batch, product(&[anchors, 4])]))?;
    outputs[2].merge(&[batch, anchors])
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Ignored,
    Negative,
    /// With the number of its true box.
    Positive(usize),
}

/// The softmax probability of class 0, from a row of scores for each class.
fn background_probability<T: Real>(scores: &[T], anchors: usize, anchor: usize) -> T {
    let own = || scores[anchor..].iter().step_by(anchors);
    let largest = own().fold(scores[anchor], |largest, &score| largest.at_least(score));
    (scores[anchor] - largest).exp()
        / own().fold(T::ZERO, |sum, &score| sum + (score - largest).exp())
}

/// Judges the anchors of an image that has some true boxes.
fn judge<T: Real>(
    p: &TargetParams,
    verdicts: &mut [Verdict],
    anchors: &[Corners<T>],
    truths: &[Corners<T>],
    scores: &[T],
) {
    let overlap_of = |a: Corners<T>, b: Corners<T>| match area(intersection(a, b), T::ZERO) {
        shared if shared > T::ZERO => overlap(area(a, T::ZERO), area(b, T::ZERO), shared),
        _ => T::ZERO,
    };
    let of_anchor = |anchor: Corners<T>| truths.iter().map(move |&truth| overlap_of(anchor, truth));
    let mut unmatched = Vec::new();
    for (index, (verdict, &anchor)) in verdicts.iter_mut().zip(anchors).enumerate() {
        let closer = |best: (usize, T), next: (usize, T)| if next.1 > best.1 { next } else { best };
        let (truth, best) = of_anchor(anchor).enumerate().fold((0, T::ZERO), closer);
        if p.overlap_threshold > 0.0 && best > p.overlap_threshold.into() {
            *verdict = Verdict::Positive(truth);
        } else if p.negative_mining_ratio <= 0.0 {
            *verdict = Verdict::Negative;
        } else if best < p.negative_mining_thresh.into() {
            room::push(&mut unmatched, index);
        }
    }
    // Each true box also gets an anchor of its own, however poor.
    let overlaps = anchors.iter().flat_map(|&anchor| of_anchor(anchor));
    for (anchor, truth) in greedy_pairs(overlaps, [anchors.len(), truths.len()], T::from(1e-6)) {
        verdicts[anchor] = Verdict::Positive(truth);
    }
    let positives =
        verdicts.iter().filter(|verdict| matches!(verdict, Verdict::Positive(_))).count();
    let wanted = ((positives as f32 * p.negative_mining_ratio) as usize)
        .max(p.minimum_negative_samples.max(0) as usize);
    let candidates = unmatched.into_iter().filter(|&anchor| verdicts[anchor] == Verdict::Ignored);
    let errors = candidates
        .map(|anchor| (anchor, T::ZERO - background_probability(scores, anchors.len(), anchor)));
    best_first(errors, wanted).into_iter().for_each(|anchor| verdicts[anchor] = Verdict::Negative);
}

fn targets<T: Real>(p: &TargetParams, call: &Call) -> Result<()> {
    let ([batch, label_count, row_len], [_, classes, count]) =
        (shape_of(&call.inputs[1]), shape_of(&call.inputs[2]));
    let values = call.inputs.iter().map(Tensor::read::<T>).collect::<Result<Vec<_>>>()?;
    let [anchors, labels, scores] = from_fn(|i| &*values[i]);
    let (anchors, padding) = (anchors.as_chunks::<4>().0, T::from(-1.0));
    let label = |image: usize, row: usize| &labels[(image * label_count + row) * row_len..][..5];
    let truths_of = |image| {
        let rows = || (0..label_count).map(|row| label(image, row));
        let is_padded = rows().find(|row| row[0] == padding).is_none_or(|row| row == [padding; 5]);
        ensure!(is_padded, "a label of class -1 ends the list, and its corners must be -1 too");
        Ok(rows().take_while(|row| row[0] != padding).map(|row| box_at(row, 1)).collect_large())
    };
    let truths: Vec<Vec<_>> = (0..batch).map(truths_of).try_collect_large()?;
    let mut verdicts = room::filled(Verdict::Ignored, batch * count);
    parallel_chunks(
        &mut verdicts,
        count,
        count * (label_count + classes) * 20,
        |image, verdicts| {
            if !truths[image].is_empty() {
                judge(
                    p,
                    verdicts,
                    anchors,
                    &truths[image],
                    &scores[image * classes * count..][..classes * count],
                );
            }
        },
    );
    let each = |output: usize, width: usize, value: &dyn Fn(usize, usize, Verdict) -> [T; 4]| {
        call.outputs[output].write::<T>(|out| {
            for (index, (out, &verdict)) in out.chunks_exact_mut(width).zip(&verdicts).enumerate() {
                out.copy_from_slice(&value(index / count, index % count, verdict)[..width]);
            }
            Ok(())
        })
    };
    each(0, 4, &|image, anchor, verdict| {
        let Verdict::Positive(truth) = verdict else { return [T::ZERO; 4] };
        let offsets = encode(to_centered(anchors[anchor]), to_centered(truths[image][truth]));
        from_fn(|i| offsets[i] / p.variances[i].into())
    })?;
    each(1, 4, &|_, _, verdict| {
        [if let Verdict::Positive(_) = verdict { T::ONE } else { T::ZERO }; 4]
    })?;
    each(2, 1, &|image, _, verdict| match verdict {
        Verdict::Ignored => [p.ignore_label.into(); 4],
        Verdict::Negative => [T::ZERO; 4],
        Verdict::Positive(truth) => [label(image, truth)[0] + T::ONE; 4],
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<MatchingParams>::new(
            "_contrib_bipartite_matching",
            "Pairs rows and columns greedily by score. Gives the partner of each, or -1.",
        )
        .numbered_outputs(|_| 2)
        .shapes(matching_shapes)
        .types(infer::same_float_type)
        .cost(|inputs, _| inputs[0].len().saturating_mul(20))
        .zero_gradient()
        .compute(matching),
        Op::<TargetParams>::new(
            "_contrib_MultiBoxTarget",
            "The offsets, their mask and the class that each anchor should predict. 0 is background.",
        )
        .aliases(&["_npx_multibox_target"])
        .inputs(&["anchor", "label", "cls_pred"])
        .outputs(&["loc_target", "loc_mask", "cls_target"], |_| 3)
        .shapes(target_shapes)
        .types(infer::same_float_type)
        .cost(|inputs, _| inputs[0].len().saturating_mul(inputs[1].len()))
        .zero_gradient()
        .compute(|p, call| for_real!(call.inputs[0].dtype(), targets(p, call))),
    ]
}
