//! The augmenter of images for detection, which moves the boxes of their objects along.
//!
//! A label is the length of its header, the length of an object, the rest of the header, and the
//! objects. An object is a class, its left, top, right and bottom from 0 to 1, and anything else.

use super::augment::{Basics, scale_values, shift_hls};
use super::image_params::{DetectionAugmentation, EmitMode, ResizeMode};
use crate::base::params::{Pairs, Params};
use crate::base::{Result, ensure};
use crate::formats::image_file::Image;
use crate::ops::image::Draws;
use crate::tensor::raster::{Raster, Region};

#[derive(Clone, Copy)]
struct Rect {
    left: f32,
    top: f32,
    right: f32,
    bottom: f32,
}

impl Rect {
    fn area(self) -> f32 {
        (self.right - self.left).max(0.0) * (self.bottom - self.top).max(0.0)
    }

    fn shared_area(self, other: Self) -> f32 {
        let (left, top) = (self.left.max(other.left), self.top.max(other.top));
        Self {
            left,
            top,
            right: self.right.min(other.right),
            bottom: self.bottom.min(other.bottom),
        }
        .area()
    }

    fn holds_centre_of(self, other: Self) -> bool {
        (self.left..self.right).contains(&((other.left + other.right) / 2.0))
            && (self.top..self.bottom).contains(&((other.top + other.bottom) / 2.0))
    }

    /// Where it lies when `frame` becomes the whole image.
    fn seen_in(self, frame: Self) -> Self {
        let x = |x: f32| (x - frame.left) / (frame.right - frame.left);
        let y = |y: f32| (y - frame.top) / (frame.bottom - frame.top);
        let (left, top) = (x(self.left).max(0.0), y(self.top).max(0.0));
        Self { left, top, right: x(self.right).min(1.0), bottom: y(self.bottom).min(1.0) }
    }

    /// The pixels that it covers of an image of `size`: at least one.
    fn pixels(self, size: [usize; 2]) -> Region {
        let span = |start: f32, end: f32, extent: usize| {
            let first = ((start * extent as f32) as usize).min(extent - 1);
            (first, (((end - start) * extent as f32) as usize).clamp(1, extent - first))
        };
        let (top, height) = span(self.top, self.bottom, size[0]);
        let (left, width) = span(self.left, self.right, size[1]);
        Region { top, left, height, width }
    }
}

/// A box, and the numbers of the label that describe its object.
type Object<'a> = (Rect, &'a [f32]);

/// The header, and the objects whose boxes are not empty.
fn parse_label(label: &[f32]) -> Result<(&[f32], Vec<Object<'_>>)> {
    let [header_len, object_len] =
        label.first_chunk().map_or([0; 2], |lens| lens.map(|len| len as usize));
    ensure!(
        (2..=label.len()).contains(&header_len)
            && object_len >= 5
            && (label.len() - header_len).is_multiple_of(object_len),
        "its {} labels are not the lengths of a header (at least 2) and of an object (at least 5), \
         the rest of the header, and whole objects",
        label.len()
    );
    let (header, objects) = label.split_at(header_len);
    let rect = |o: &[f32]| Rect { left: o[1], top: o[2], right: o[3], bottom: o[4] };
    let objects = objects.chunks_exact(object_len).map(|object| (rect(object), object));
    Ok((header, objects.filter(|(rect, _)| rect.area() > 0.0).collect()))
}

/// A way to draw crops. Each pair is a least and a greatest value.
struct Sampler {
    scale: [f32; 2],
    aspect_ratio: [f32; 2],
    /// Of the intersection over the union, over the crop, and over the object.
    overlaps: [[f32; 2]; 3],
    trials: i64,
}

impl Sampler {
    fn new(p: &DetectionAugmentation, index: usize) -> Result<Self> {
        let count = p.num_crop_sampler as usize;
        let pick = |len: usize, name: &str| {
            ensure!(len == 1 || len == count, "{name} must have 1 or num_crop_sampler elements");
            Ok(index % len)
        };
        let range = |least: &[f32], greatest: &[f32], name: &str| {
            let range = [least[pick(least.len(), name)?], greatest[pick(greatest.len(), name)?]];
            ensure!(0.0 <= range[0] && range[0] <= range[1], "{name} must be in order, from 0 up");
            Ok(range)
        };
        let scale = range(&p.min_crop_scales, &p.max_crop_scales, "crop_scales")?;
        ensure!(scale[1] <= 1.0, "max_crop_scales must not exceed 1");
        Ok(Self {
            scale,
            aspect_ratio: range(
                &p.min_crop_aspect_ratios,
                &p.max_crop_aspect_ratios,
                "crop_aspect_ratios",
            )?,
            overlaps: [
                range(&p.min_crop_overlaps, &p.max_crop_overlaps, "crop_overlaps")?,
                range(
                    &p.min_crop_sample_coverages,
                    &p.max_crop_sample_coverages,
                    "crop_sample_coverages",
                )?,
                range(
                    &p.min_crop_object_coverages,
                    &p.max_crop_object_coverages,
                    "crop_object_coverages",
                )?,
            ],
            trials: p.max_crop_trials[pick(p.max_crop_trials.len(), "max_crop_trials")?],
        })
    }

    fn draw(&self, image_ratio: f32, draws: &mut Draws) -> Rect {
        let scale = draws.between(self.scale[0], self.scale[1]).max(1e-6);
        let [least, greatest] = self.aspect_ratio.map(|ratio| ratio / image_ratio);
        let stretch = draws.between(least.max(scale * scale), greatest.min(scale.powi(-2))).sqrt();
        let (width, height) = ((scale * stretch).min(1.0), (scale / stretch).min(1.0));
        let (left, top) = (draws.between(0.0, 1.0 - width), draws.between(0.0, 1.0 - height));
        Rect { left, top, right: left + width, bottom: top + height }
    }

    fn is_met_by(&self, crop: Rect, object: Rect) -> bool {
        let shared = crop.shared_area(object);
        let wholes = [crop.area() + object.area() - shared, crop.area(), object.area()];
        let is_within = |(whole, [least, greatest]): (f32, [f32; 2])| {
            (least..=greatest).contains(&(shared / whole).min(1.0))
        };
        wholes.into_iter().zip(self.overlaps).all(is_within)
    }
}

pub struct DetectionAugmenter {
    p: DetectionAugmentation,
    basics: Basics,
    size: [usize; 2],
    samplers: Vec<Sampler>,
}

impl DetectionAugmenter {
    pub fn new(pairs: &Pairs, size: [usize; 2]) -> Result<Self> {
        const MAX_SAMPLERS: i32 = 1 << 16;
        let p = DetectionAugmentation::read(pairs)?;
        ensure!(p.num_crop_sampler <= MAX_SAMPLERS, "num_crop_sampler is over {MAX_SAMPLERS}");
        ensure!(p.emit_overlap_thresh >= 0.0, "emit_overlap_thresh must not be negative");
        let samplers = (0..p.num_crop_sampler).map(|index| Sampler::new(&p, index as usize));
        let samplers = samplers.collect::<Result<_>>()?;
        Ok(Self { basics: Basics::new(p.resize, p.inter_method, p.fill_value)?, p, size, samplers })
    }

    fn recolour(&self, image: &mut Image, draws: &mut Draws) {
        let p = &self.p;
        let mut draw = |chance: f32, reach: f32| {
            if draws.chance(chance) { draws.around_zero(reach) } else { 0.0 }
        };
        let shifts = [
            draw(p.random_hue_prob, p.max_random_hue as f32) as i32,
            draw(p.random_illumination_prob, p.max_random_illumination as f32) as i32,
            draw(p.random_saturation_prob, p.max_random_saturation as f32) as i32,
        ];
        if shifts != [0; 3] {
            shift_hls(image, shifts);
        }
        let contrast = draw(p.random_contrast_prob, p.max_random_contrast);
        if contrast != 0.0 {
            scale_values(image, 1.0 + contrast, 0.0);
        }
    }

    fn pad(&self, image: Image, objects: &mut [Object], draws: &mut Draws) -> Result<Image> {
        const LEAST_WORTHWHILE: f32 = 1.05;
        let scale = draws.between(1.0, self.p.max_pad_scale);
        if scale < LEAST_WORTHWHILE {
            return Ok(image);
        }
        let [top, left] = [(); 2].map(|()| -draws.between(0.0, scale - 1.0));
        let ground = Rect { left, top, right: left + scale, bottom: top + scale };
        objects.iter_mut().for_each(|(rect, _)| *rect = rect.seen_in(ground));
        let pixels = |y: f32, x: f32| {
            [(y * image.height as f32) as usize, (x * image.width as f32) as usize]
        };
        self.basics.pad(
            &image,
            pixels(-top, -left),
            pixels(ground.bottom - 1.0, ground.right - 1.0),
        )
    }

    /// Looks for a crop that meets some sampler's terms and keeps an object.
    fn crop(
        &self,
        size: [usize; 2],
        objects: &mut Vec<Object>,
        draws: &mut Draws,
    ) -> Option<Region> {
        let keeps = |crop: Rect, object: Rect| match self.p.crop_emit_mode {
            EmitMode::Center => crop.holds_centre_of(object),
            EmitMode::Overlap => {
                crop.shared_area(object) / object.area() > self.p.emit_overlap_thresh
            }
        };
        let mut samplers: Vec<_> = self.samplers.iter().collect();
        draws.shuffle(&mut samplers);
        let mut trials =
            samplers.into_iter().flat_map(|sampler| (0..sampler.trials).map(move |_| sampler));
        let crop = trials.find_map(|sampler| {
            let crop = sampler.draw(size[1] as f32 / size[0] as f32, draws);
            let is_good = objects.iter().any(|&(rect, _)| sampler.is_met_by(crop, rect))
                && objects.iter().any(|&(rect, _)| keeps(crop, rect));
            (is_good || objects.is_empty()).then_some(crop)
        })?;
        objects.retain(|&(rect, _)| keeps(crop, rect));
        objects.iter_mut().for_each(|(rect, _)| *rect = rect.seen_in(crop));
        Some(crop.pixels(size))
    }

    fn final_size(&self, old: [usize; 2]) -> [usize; 2] {
        let [down, across] = [0, 1].map(|axis| self.size[axis] as f32 / old[axis] as f32);
        let factor = down.min(across);
        match self.p.resize_mode {
            ResizeMode::Force => self.size,
            ResizeMode::Shrink if factor >= 1.0 => old,
            _ => {
                [0, 1].map(|axis| ((factor * old[axis] as f32) as usize).clamp(1, self.size[axis]))
            }
        }
    }

    pub fn apply(&self, image: Image, label: &mut Vec<f32>, draws: &mut Draws) -> Result<Image> {
        let (header, mut objects) = parse_label(label)?;
        let mut image = self.basics.resize_first(image, draws)?;
        self.recolour(&mut image, draws);
        if draws.chance(self.p.rand_mirror_prob) {
            for row in image.bytes.chunks_exact_mut(image.width * image.channels) {
                row.reverse();
                row.chunks_exact_mut(image.channels).for_each(<[u8]>::reverse);
            }
            for (rect, _) in &mut objects {
                (rect.left, rect.right) = (1.0 - rect.right, 1.0 - rect.left);
            }
        }
        if draws.chance(self.p.rand_pad_prob) {
            image = self.pad(image, &mut objects, draws)?;
        }
        let mut view = Raster::of(&image);
        if draws.chance(self.p.rand_crop_prob)
            && let Some(region) = self.crop(view.size(), &mut objects, draws)
        {
            view = view.crop(region);
        }
        let mut moved = header.to_vec();
        for (Rect { left, top, right, bottom }, object) in objects {
            moved.extend([object[0], left, top, right, bottom].iter().chain(&object[5..]));
        }
        *label = moved;
        self.basics.resize(view, self.final_size(view.size()), draws)
    }
}
