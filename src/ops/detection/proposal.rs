//! The region proposals of Faster R-CNN. Coordinates number pixels, so a box from 0 to 15 is 16 wide.

use super::geometry::{Centered, Corners, decode, to_corners};
use super::suppression::{Suppressor, best_first, limit_of};
use crate::base::room::{self, CollectLarge};
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::ops::spatial::real::{Real, for_real};
use crate::ops::spatial::{extents, shape_of};
use std::array::from_fn;

params! {
    struct ProposalParams {
        /// If positive, only so many of the best boxes are considered.
        rpn_pre_nms_top_n: i32 = "6000",
        /// The number of proposals for each image. If fewer survive, they are repeated.
        rpn_post_nms_top_n: i32 = "300",
        /// A box is dropped if its intersection over union with a better one is above this.
        threshold: f32 = "0.699999988",
        /// A box with a side shorter than this, before the image was scaled, gets the score -1.
        rpn_min_size: i32 = "16",
        /// The sizes of the anchors, in cells.
        scales: Vec<f32> = "[4,8,16,32]",
        /// The ratios of height to width of the anchors.
        ratios: Vec<f32> = "[0.5,1,2]",
        /// The side of a cell of the feature map, in pixels.
        feature_stride: i32 = "16",
        /// Return the scores too.
        output_score: bool = "0",
        /// The predictions are offsets of the corners, in pixels.
        iou_loss: bool = "0",
    }
}

fn shapes(
    p: &ProposalParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.feature_stride >= 1, "feature_stride must be at least 1");
    ensure!(p.rpn_post_nms_top_n >= 1, "rpn_post_nms_top_n must be at least 1");
    let anchors = product(&[p.scales.len() as i64, p.ratios.len() as i64]);
    inputs[0]
        .merge(&[UNKNOWN, product(&[anchors, 2]), UNKNOWN, UNKNOWN])
        .map_err(|error| error.within("cls_prob needs two channels for each scale and ratio"))?;
    let [batch, _, height, width] = extents(&inputs[0], "cls_prob")?;
    ensure!(![anchors, height, width].contains(&0), "there are no anchors to choose from");
    inputs[1].merge(&[batch, product(&[anchors, 4]), height, width])?;
    inputs[2].merge(&[batch, 3])?;
    let rows = product(&[batch, p.rpn_post_nms_top_n.into()]);
    outputs[0].merge(&[rows, 5])?;
    outputs[1].merge(&[rows, 1])
}

/// The width and height of each anchor. Sides are rounded to whole pixels before they are scaled.
fn anchor_sides(p: &ProposalParams) -> Vec<[f32; 2]> {
    let cell_area = (p.feature_stride as f32).powi(2);
    let of_ratio = |&ratio: &f32| {
        let width = (cell_area / ratio).floor().sqrt().round();
        let height = (width * ratio).round();
        p.scales.iter().map(move |scale| [width * scale, height * scale])
    };
    p.ratios.iter().flat_map(of_ratio).collect()
}

fn predicted_box<T: Real>(p: &ProposalParams, anchor: Centered<T>, offsets: [T; 4]) -> Corners<T> {
    let outermost_pixels =
        |[x, y, width, height]: Centered<T>| to_corners([x, y, width - T::ONE, height - T::ONE]);
    if p.iou_loss {
        let corners = outermost_pixels(anchor);
        from_fn(|i| corners[i] + offsets[i])
    } else {
        outermost_pixels(decode(anchor, offsets))
    }
}

/// The predictions for one image, with a plane of `rows` by `columns` for each channel.
struct Predictions<'a, T> {
    foreground: &'a [T],
    offsets: &'a [T],
    rows: usize,
    columns: usize,
    /// The image's height and width, and the factor by which it was scaled.
    info: [T; 3],
}

/// A box and its score for each anchor of each cell.
fn candidates<T: Real>(p: &ProposalParams, image: &Predictions<T>) -> Result<Vec<(Corners<T>, T)>> {
    let &Predictions { foreground, offsets, rows, columns, info: [height, width, scale] } = image;
    let stride = T::from_i64(p.feature_stride.into());
    // Cells beyond these see only the padding of the image.
    let [used_rows, used_columns] =
        [height, width].map(|side| (side / stride).to_i64().max(0) as usize);
    ensure!(
        used_rows <= rows && used_columns <= columns,
        "im_info describes {used_rows} x {used_columns} cells, but there are {rows} x {columns}"
    );
    let last_pixel = [width - T::ONE, height - T::ONE];
    let least_side = T::from_i64(p.rpn_min_size.into()) * scale;
    let (sides, cells) = (anchor_sides(p), rows * columns);
    let mut result = room::filled(([T::ZERO; 4], T::ZERO), foreground.len());
    parallel_chunks(&mut result, sides.len(), sides.len() * 50, |cell, result| {
        let (row, column) = (cell / columns, cell % columns);
        let [x, y] = [column, row].map(|i| T::from_count(i) * stride + (stride - T::ONE) * T::HALF);
        for (anchor, (result, &[width, height])) in result.iter_mut().zip(&sides).enumerate() {
            let offsets = from_fn(|i| offsets[(anchor * 4 + i) * cells + cell]);
            let corners = predicted_box(p, [x, y, width.into(), height.into()], offsets);
            let corners = from_fn(|i| corners[i].at_most(last_pixel[i % 2]).at_least(T::ZERO));
            let [left, top, right, bottom] = corners;
            *result = if (right - left).at_most(bottom - top) + T::ONE < least_side {
                let margin = least_side * T::HALF;
                ([left - margin, top - margin, right + margin, bottom + margin], T::from(-1.0))
            } else if row >= used_rows || column >= used_columns {
                (corners, T::from(-1.0))
            } else {
                (corners, foreground[anchor * cells + cell])
            };
        }
    });
    Ok(result)
}

/// The surviving boxes, best first. There is at least one.
fn proposals<T: Real>(p: &ProposalParams, image: &Predictions<T>) -> Result<Vec<(Corners<T>, T)>> {
    let candidates = candidates(p, image)?;
    let scores = candidates.iter().map(|&(_, score)| score).enumerate();
    let mut suppressor = Suppressor::new(T::ONE, |overlap| overlap > p.threshold.into());
    let best = best_first(scores, limit_of(p.rpn_pre_nms_top_n)).into_iter().map(|i| candidates[i]);
    let survivors = best.filter(|&(corners, _)| suppressor.admits(0, corners));
    Ok(survivors.take(p.rpn_post_nms_top_n as usize).collect_large())
}

fn propose<T: Real>(p: &ProposalParams, call: &Call) -> Result<()> {
    let [batch, channels, rows, columns] = shape_of(&call.inputs[0]);
    let count = channels / 2 * rows * columns;
    let values = call.inputs.iter().map(Tensor::read::<T>).collect::<Result<Vec<_>>>()?;
    let [scores, offsets, info] = from_fn(|i| &*values[i]);
    let mut by_image = room::filled(Ok(Vec::new()), batch);
    parallel_chunks(&mut by_image, 1, count * 100, |image, result| {
        let predictions = Predictions {
            foreground: &scores[(2 * image + 1) * count..][..count],
            offsets: &offsets[4 * image * count..][..4 * count],
            rows,
            columns,
            info: info.as_chunks().0[image],
        };
        result[0] = proposals(p, &predictions);
    });
    let by_image = by_image.into_iter().try_collect_large()?;
    let padded = || {
        by_image.iter().enumerate().flat_map(|(image, proposals)| {
            let repeated = proposals.iter().cycle().take(p.rpn_post_nms_top_n as usize);
            repeated.map(move |&(corners, score)| (T::from_count(image), corners, score))
        })
    };
    call.outputs[0].write::<T>(|out| {
        for (out, (image, [x1, y1, x2, y2], _)) in out.as_chunks_mut().0.iter_mut().zip(padded()) {
            *out = [image, x1, y1, x2, y2];
        }
        Ok(())
    })?;
    let Some(scores) = call.outputs.get(1) else { return Ok(()) };
    scores.write::<T>(|scores| {
        scores.iter_mut().zip(padded()).for_each(|(out, (_, _, score))| *out = score);
        Ok(())
    })
}

fn proposal_op(name: &'static str, about: &'static str, batch: i64) -> OpDef {
    Op::<ProposalParams>::new(name, about)
        .inputs(&["cls_prob", "bbox_pred", "im_info"])
        .outputs(&["output", "score"], |p| 1 + usize::from(p.output_score))
        .shapes(move |p, inputs, outputs| {
            inputs[0].merge(&[batch, UNKNOWN, UNKNOWN, UNKNOWN])?;
            shapes(p, inputs, outputs)
        })
        .types(infer::same_float_type)
        .zero_gradient()
        .cost(|inputs, _| inputs[0].len().saturating_mul(50))
        .compute(|p, call| for_real!(call.inputs[0].dtype(), propose(p, call)))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        proposal_op("_contrib_Proposal", "The best regions of one image, as 0 and corners.", 1),
        proposal_op(
            "_contrib_MultiProposal",
            "The best regions of each image, as its index and corners.",
            UNKNOWN,
        ),
    ]
}
