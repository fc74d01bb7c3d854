//! The anchors and the decoder of SSD. Coordinates are shares of the image's width and height.

use super::geometry::{box_at, decode, to_centered, to_corners};
use super::suppression::{Suppressor, best_first, limit_of};
use crate::base::room::{self, CollectLarge};
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::ops::spatial::real::{Real, for_real};
use crate::ops::spatial::{extents, shape_of};
use std::array::from_fn;

params! {
    struct PriorParams {
        /// The heights of the anchors. Each is used with the first ratio.
        sizes: Vec<f32> = "[1]",
        /// The ratios of width to height. Each is used with the first size.
        ratios: Vec<f32> = "[1]",
        /// Cut the anchors off at the border of the image.
        clip: bool = "0",
        /// The distance between rows and between columns. Unless positive, they span the image.
        steps: Vec<f32> = "[-1,-1]",
        /// The y and x of an anchor's centre within its cell, from 0 to 1.
        offsets: Vec<f32> = "[0.5,0.5]",
    }
}

params! {
    struct DetectionParams {
        /// Cut the boxes off at the border of the image.
        clip: bool = "1",
        /// The lowest score of a detection.
        threshold: f32 = "0.00999999978",
        /// The class that is no object. The others are numbered from 0 without it.
        background_id: i32 = "0",
        /// A box is suppressed if its intersection over union with a better one reaches this.
        nms_threshold: f32 = "0.5",
        /// Let boxes of different classes suppress each other.
        force_suppress: bool = "0",
        /// The factors of the four predicted offsets.
        variances: Vec<f32> = "[0.1,0.1,0.2,0.2]",
        /// If positive, only so many of the best boxes are considered.
        nms_topk: i32 = "-1",
    }
}

fn clipped<T: Real>(corners: [T; 4], clip: bool) -> [T; 4] {
    if clip { corners.map(|v| v.at_least(T::ZERO).at_most(T::ONE)) } else { corners }
}

fn prior_shapes(
    p: &PriorParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(!p.sizes.is_empty() && !p.ratios.is_empty(), "sizes and ratios must not be empty");
    ensure!(
        matches!(p.steps[..], [y, x] if y * x >= 0.0),
        "steps must be two numbers of one sign, but is {}",
        show(&p.steps)
    );
    ensure!(
        matches!(p.offsets[..], [0.0..=1.0, 0.0..=1.0]),
        "offsets must be two numbers from 0 to 1, but is {}",
        show(&p.offsets)
    );
    let cells = match inputs[0].dims().as_deref() {
        None => UNKNOWN,
        Some(&[_, _, height, width, ..]) => product(&[height, width]),
        Some(_) => bail!("data must have at least 4 dimensions, but has shape {}", inputs[0]),
    };
    outputs[0].merge(&[1, product(&[cells, (p.sizes.len() + p.ratios.len() - 1) as i64]), 4])
}

fn priors(p: &PriorParams, call: &Call) -> Result<()> {
    let [_, _, rows, columns] = shape_of(&call.inputs[0]);
    let (height, width) = (rows as f32, columns as f32);
    let [step_y, step_x] = match p.steps[..] {
        [y, x] if y > 0.0 && x > 0.0 => [y, x],
        _ => [1.0 / height, 1.0 / width],
    };
    let sides = |size: f32, ratio: f32| [size * height / width * ratio.sqrt(), size / ratio.sqrt()];
    let by_size = p.sizes.iter().map(|&size| sides(size, p.ratios[0]));
    let by_ratio = p.ratios[1..].iter().map(|&ratio| sides(p.sizes[0], ratio));
    let anchors: Vec<_> = by_size.chain(by_ratio).collect();
    call.outputs[0].write::<f32>(|out| {
        for (cell, out) in out.as_chunks_mut().0.chunks_exact_mut(anchors.len()).enumerate() {
            let y = ((cell / columns) as f32 + p.offsets[0]) * step_y;
            let x = ((cell % columns) as f32 + p.offsets[1]) * step_x;
            for (out, &[width, height]) in out.iter_mut().zip(&anchors) {
                *out = clipped(to_corners([x, y, width, height]), p.clip);
            }
        }
        Ok(())
    })
}

fn detection_shapes(
    p: &DetectionParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.variances.len() == 4, "variances must be 4 numbers, but is {}", show(&p.variances));
    let [batch, _] = extents(&inputs[1], "loc_pred")?;
    let [_, anchors, _] = extents(&inputs[2], "anchor")?;
    inputs[0].merge(&[batch, UNKNOWN, anchors])?;
    let [batch, _, anchors] = extents(&inputs[0], "cls_prob")?;
    inputs[1].merge(&[batch, product(&[anchors, 4])])?;
    inputs[2].merge(&[1, anchors, 4])?;
    outputs[0].merge(&[batch, anchors, 6])
}

/// The class, the score and the corners.
type Detection<T> = [T; 6];

/// The best score of each anchor and its class, which is -1 if there is none. `scores` has a row
/// for each class, the background among them.
fn best_classes<T: Real>(scores: &[T], anchors: usize, background: usize) -> (Vec<T>, Vec<T>) {
    let (mut best, mut classes) =
        (room::filled(T::from(-1.0), anchors), room::filled(T::from(-1.0), anchors));
    let objects = scores.chunks_exact(anchors).enumerate().filter(|(row, _)| *row != background);
    for (class, (_, row)) in objects.enumerate() {
        let class = T::from_count(class);
        for ((best, best_class), &score) in best.iter_mut().zip(&mut classes).zip(row) {
            *best_class = if score > *best { class } else { *best_class };
            *best = best.at_least(score);
        }
    }
    (best, classes)
}

/// Sorts the best detections to the front. Those that are dropped stay, with class -1.
fn suppress<T: Real>(p: &DetectionParams, detections: &mut [Detection<T>]) {
    let scores = detections.iter().map(|detection| detection[1]).enumerate();
    let order = best_first(scores, limit_of(p.nms_topk));
    let best = order.into_iter().map(|index| detections[index]).collect_large();
    detections[..best.len()].copy_from_slice(&best);
    let mut suppressor = Suppressor::new(T::ZERO, |overlap| overlap >= p.nms_threshold.into());
    for (rank, detection) in detections.iter_mut().enumerate() {
        let class = if p.force_suppress { 0 } else { detection[0].to_i64() };
        if rank >= best.len() || !suppressor.admits(class, box_at(detection, 2)) {
            detection[0] = T::from(-1.0);
        }
    }
}

fn detect<T: Real>(p: &DetectionParams, call: &Call) -> Result<()> {
    let [_, class_count, count] = shape_of(&call.inputs[0]);
    let values = call.inputs.iter().map(Tensor::read::<T>).collect::<Result<Vec<_>>>()?;
    let [scores, offsets, anchors] = from_fn(|i| &*values[i]);
    // One that names no class leaves the first as the background, as it always is in the original.
    let background =
        usize::try_from(p.background_id).ok().filter(|&id| id < class_count).unwrap_or(0);
    let detect_in = |image: usize, out: &mut [Detection<T>]| {
        let scores = &scores[image * class_count * count..][..class_count * count];
        let (best, classes) = best_classes(scores, count, background);
        let mut found = 0;
        for i in (0..count).filter(|&i| classes[i] >= T::ZERO && best[i] >= p.threshold.into()) {
            let offsets = from_fn(|k| offsets[(image * count + i) * 4 + k] * p.variances[k].into());
            let corners = to_corners(decode(to_centered(box_at(anchors, i * 4)), offsets));
            let [left, top, right, bottom] = clipped(corners, p.clip);
            out[found] = [classes[i], best[i], left, top, right, bottom];
            found += 1;
        }
        out[found..].fill([T::from(-1.0); 6]);
        if p.nms_threshold > 0.0 && p.nms_threshold <= 1.0 {
            suppress(p, &mut out[..found]);
        }
    };
    call.outputs[0].write::<T>(|out| {
        parallel_chunks(out.as_chunks_mut().0, count, count * (class_count + 100), detect_in);
        Ok(())
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<PriorParams>::new("_contrib_MultiBoxPrior", "Anchors for each cell of a feature map.")
            .aliases(&["_npx_multibox_prior"])
            .shapes(prior_shapes).zero_gradient()
            .types(infer::same_float_type)
            .compute(priors),
        Op::<DetectionParams>::new(
            "_contrib_MultiBoxDetection",
            "Turns predictions into rows of class, score and corners. Class -1 marks a dropped row.",
        )
        .aliases(&["_npx_multibox_detection"])
        .inputs(&["cls_prob", "loc_pred", "anchor"])
        .shapes(detection_shapes).zero_gradient()
        .types(infer::same_float_type)
        .cost(|_, outputs| outputs[0].len().saturating_mul(20))
        .compute(|p, call| for_real!(call.inputs[0].dtype(), detect(p, call))),
    ]
}
