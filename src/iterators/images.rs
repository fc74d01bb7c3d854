//! The six iterators over images in RecordIO files.

use super::augment::Augmenter;
use super::augment_detection::DetectionAugmenter;
use super::batcher::{Batch, Batcher, Batches, Source};
use super::batcher::{example_shape, fill_rows, label_shape, wanted_dtype};
use super::image_params::{DetectionFiles, ImageFiles, Order};
use super::normalize::{Normalizer, Pixel};
use super::records::{Record, Records, Shuffle};
use crate::base::context::DeviceKind;
use crate::base::params::{Pairs, Params};
use crate::base::room;
use crate::base::shape::show;
use crate::base::{Context, DType, Result, bail, ensure, error};
use crate::formats::data_uri::DataUri;
use crate::formats::image_file::{Image, ImageFile, check_size};
use crate::formats::input_files::Part;
use crate::formats::paths::local_path;
use crate::formats::record_io::ImageRecord;
use crate::formats::text_lines::{Lines, TextRows};
use crate::formats::text_rows::parse_image_list;
use crate::ops::image::Draws;
use crate::runtime::{Array, array_files};
use crate::tensor::Tensor;
use std::collections::HashMap;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    Float,
    Bytes,
    SignedBytes,
    OldFloat,
    OldBytes,
    Detection,
}

/// A detection label starts with the channels, height and width, and the length of the rest.
const DETECTION_PREFIX: usize = 4;

enum Step {
    Classification(Box<Augmenter>),
    Detection(Box<DetectionAugmenter>),
}

struct Labels {
    /// Those of a list file, by the id of the image.
    listed: Option<HashMap<u64, Vec<f32>>>,
    /// The length that all must have.
    width: Option<usize>,
}

impl Labels {
    fn new(list: &str, width: Option<usize>) -> Result<Self> {
        if list.is_empty() {
            return Ok(Self { listed: None, width });
        }
        let (mut lines, mut listed) = (Lines::new(DataUri::open(list)?.files), HashMap::new());
        while let Some(line) = lines.next()? {
            let (id, label) =
                parse_image_list(&line.text, width).map_err(|error| line.place.blame(error))?;
            room::require(listed.len() + 1, || listed.try_reserve(1));
            listed.insert(id, label);
        }
        Ok(Self { listed: Some(listed), width })
    }

    fn of(&self, ImageRecord { id, labels, .. }: ImageRecord) -> Result<Vec<f32>> {
        if let Some(listed) = &self.listed {
            return listed
                .get(&id)
                .cloned()
                .ok_or_else(|| error!("its id {id} is not in path_imglist"));
        }
        let (found, wanted) = (labels.len(), self.width.unwrap_or(labels.len()));
        ensure!(found == wanted, "it has {found} labels, but label_width is {wanted}");
        Ok(labels)
    }

    /// A damaged record is left for its batch to report.
    fn longest(&self, records: &mut Records) -> usize {
        if let Some(listed) = &self.listed {
            return listed.values().map(Vec::len).max().unwrap_or(0);
        }
        records.start(0);
        let all = std::iter::from_fn(|| records.next().transpose()).flatten();
        let len = |record: Record| Some(ImageRecord::parse(&record.bytes).ok()?.labels.len());
        all.filter_map(len).max().unwrap_or(0)
    }
}

/// An example after augmentation.
struct Prepared {
    id: u64,
    image: Image,
    label: Vec<f32>,
    draws: Draws,
}

struct Images {
    records: Records,
    labels: Labels,
    /// The length of a label in a batch.
    label_len: usize,
    /// What detection labels are padded with.
    label_padding: Option<f32>,
    steps: Vec<Step>,
    normalizer: Normalizer,
    shape: [usize; 3],
    dtype: DType,
    context: Context,
    /// The seed of the augmentation, and the part, so that parts are not augmented alike.
    key: [u64; 2],
}

fn image_shape(dims: &[i64]) -> Result<[usize; 3]> {
    let [channels @ (1 | 3 | 4), height, width] = example_shape(dims, "data_shape")?[..] else {
        bail!("data_shape must be 1, 3 or 4 channels, a height and a width, not {}", show(dims));
    };
    check_size(height, width).map(|()| [channels, height, width])
}

fn steps(names: &str, pairs: &Pairs, size: [usize; 2]) -> Result<Vec<Step>> {
    let step = |name: &str| match name.trim() {
        "aug_default" => Augmenter::new(pairs, size).map(Box::new).map(Step::Classification),
        "det_aug_default" => {
            DetectionAugmenter::new(pairs, size).map(Box::new).map(Step::Detection)
        }
        _ => bail!("'{name}' in aug_seq is neither aug_default nor det_aug_default"),
    };
    names.split_terminator(',').map(step).collect()
}

pub fn open(pairs: &Pairs, flavour: Flavour) -> Result<Box<dyn Batches>> {
    let detection =
        (flavour == Flavour::Detection).then(|| DetectionFiles::read(pairs)).transpose()?;
    let (mut p, order) = (ImageFiles::read(pairs)?, Order::read(pairs)?);
    if let Some(detection) = detection.clone() {
        (p.path_imgrec, p.aug_seq) = (detection.path_imgrec, detection.aug_seq);
        p.label_width = detection.label_width;
    }
    ensure!(p.label_width > 0 || detection.is_some(), "label_width must be positive");
    let (shape, part) = (image_shape(&p.data_shape)?, Part::new(p.part_index, p.num_parts)?);
    let steps = steps(&p.aug_seq, pairs, [shape[1], shape[2]])?;
    let stretch_seed = (order.seed as u64) << 32 ^ p.shuffle_chunk_seed as u64;
    let shuffle = Shuffle {
        records: order.shuffle.then_some(order.seed as u64),
        stretches: (order.shuffle || p.shuffle_chunk_size > 0).then_some(stretch_seed),
        megabytes: p.shuffle_chunk_size,
    };
    let mut records = Records::open(&p.path_imgrec, &p.path_imgidx, part, shuffle)?;
    let labels =
        Labels::new(&p.path_imglist, (p.label_width > 0).then_some(p.label_width as usize))?;
    let label_len = match &detection {
        None => p.label_width as usize,
        Some(DetectionFiles { label_pad_width: given, .. }) => {
            let longest = labels.longest(&mut records);
            let is_enough = *given <= 0 || *given as usize >= longest;
            ensure!(is_enough, "label_pad_width is {given}, but the longest label has {longest}");
            DETECTION_PREFIX + longest.max(usize::try_from(*given).unwrap_or(0))
        }
    };
    let is_pinned = matches!(flavour, Flavour::Float | Flavour::Bytes | Flavour::SignedBytes)
        && p.device_id != -1;
    let mut images = Images {
        records,
        labels,
        label_len,
        label_padding: detection.map(|detection| detection.label_pad_value),
        steps,
        normalizer: match flavour {
            Flavour::Detection => Normalizer::for_detection(pairs)?,
            Flavour::OldBytes => Normalizer::new(&[])?,
            _ => Normalizer::new(pairs)?,
        },
        shape,
        dtype: match flavour {
            Flavour::Bytes | Flavour::OldBytes => DType::U8,
            Flavour::SignedBytes => DType::I8,
            _ => wanted_dtype(pairs)?,
        },
        context: match is_pinned {
            true => Context::from_codes(DeviceKind::CpuPinned as i32, p.device_id)?,
            false => Context::CPU,
        },
        key: [p.seed_aug.unwrap_or(order.seed) as u64, part.index + 1],
    };
    if !images.normalizer.mean_path.is_empty() && images.dtype != DType::U8 {
        let path = local_path(&images.normalizer.mean_path)?.to_owned();
        let mean = if path.exists() { images.load_mean(&path) } else { images.make_mean(&path) };
        images.normalizer.mean_image = Some(mean?);
    }
    Batcher::open(images, pairs)
}

impl Images {
    fn image_len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Roughly the simple operations that one image takes.
    fn cost(&self) -> usize {
        32 * self.image_len()
    }

    fn prepare(&self, record: &Record) -> Result<Prepared> {
        let [channels, height, width] = self.shape;
        let content = ImageRecord::parse(&record.bytes)?;
        let mut image = ImageFile::open(content.image, true)?.decode(channels)?;
        let (id, mut label) = (content.id, self.labels.of(content)?);
        let mut draws = Draws::from_key([self.key[0], record.turn[0], record.turn[1], self.key[1]]);
        for step in &self.steps {
            image = match step {
                Step::Classification(step) => step.apply(image, &mut draws)?,
                Step::Detection(step) => step.apply(image, &mut label, &mut draws)?,
            };
        }
        let fits = image.height <= height && image.width <= width;
        ensure!(fits, "its image of {}x{} is larger than data_shape", image.width, image.height);
        if self.label_padding.is_some() {
            label.splice(..0, [channels, image.height, image.width, label.len()].map(|n| n as f32));
        }
        ensure!(label.len() <= self.label_len, "its label has grown since the file was opened");
        Ok(Prepared { id, image, label, draws })
    }

    /// Fills the rows of `data` and `labels`, and returns the ids.
    fn fill<T: Pixel>(
        &self,
        records: &[Record],
        data: &mut [T],
        labels: &mut [f32],
    ) -> Result<Vec<u64>> {
        let mut ids = vec![0; records.len()];
        let rows =
            data.chunks_exact_mut(self.image_len()).zip(labels.chunks_exact_mut(self.label_len));
        let mut rows: Vec<_> = rows.zip(&mut ids).collect();
        fill_rows(&mut rows, 1, self.cost(), |index, row| {
            let (((planes, label), id), record) = (&mut row[0], &records[index]);
            let mut example = self.prepare(record).map_err(|error| record.blame(error))?;
            let size = [self.shape[1], self.shape[2]];
            self.normalizer.write(&example.image, size, &mut example.draws, planes);
            label.fill(self.label_padding.unwrap_or(0.0));
            label[..example.label.len()].copy_from_slice(&example.label);
            **id = example.id;
            Ok(())
        })?;
        Ok(ids)
    }

    fn load_mean(&self, path: &Path) -> Result<Vec<f32>> {
        let arrays = array_files::load(path)?.arrays;
        let [Some(mean)] = &arrays[..] else { bail!("{} must hold one array", path.display()) };
        ensure!(
            mean.shape() == self.shape,
            "the mean image in {} has shape {}, but data_shape is {}",
            path.display(),
            show(mean.shape()),
            show(&self.shape)
        );
        mean.read(|mean| Ok(room::copy_of(&mean.read::<f32>()?)))
    }

    /// Averages one epoch of images that are augmented but not normalized, and saves the result.
    fn make_mean(&mut self, path: &Path) -> Result<Vec<f32>> {
        const GROUP: usize = 64;
        let normalizer = std::mem::replace(&mut self.normalizer, Normalizer::new(&[])?);
        let sums = Array::zeros(&self.shape, DType::F64, Context::CPU)?;
        let mut count = 0;
        self.records.start(0);
        sums.tensor().update(|sums: &mut [f64]| {
            loop {
                let group = std::iter::from_fn(|| self.records.next().transpose()).take(GROUP);
                let group = group.collect::<Result<Vec<_>>>()?;
                if group.is_empty() {
                    ensure!(count > 0, "there are no images to take the mean of");
                    sums.iter_mut().for_each(|sum| *sum /= count as f64);
                    return Ok(());
                }
                count += group.len();
                let images = self.batch(&group, DType::U8)?.data;
                for image in images.tensor().bytes().chunks_exact(sums.len()) {
                    sums.iter_mut().zip(image).for_each(|(sum, &value)| *sum += f64::from(value));
                }
            }
        })?;
        self.normalizer = normalizer;
        let mean = Array::new(sums.tensor().copy_as(DType::F32)?);
        array_files::save(path, &[Some(&mean)], &[b"mean_img"])?;
        Ok(room::copy_of(&mean.tensor().read::<f32>()?))
    }

    fn batch(&self, records: &[Record], dtype: DType) -> Result<Batch> {
        let count = records.len();
        let data = Tensor::empty(&[&[count], &self.shape[..]].concat(), dtype, self.context)?;
        let label =
            Tensor::empty(&label_shape(count, &[self.label_len]), DType::F32, self.context)?;
        let mut ids = Vec::new();
        label.write(|labels| match dtype {
            DType::U8 => {
                data.write(|data| self.fill::<u8>(records, data, labels).map(|found| ids = found))
            }
            DType::I8 => {
                data.write(|data| self.fill::<i8>(records, data, labels).map(|found| ids = found))
            }
            _ => {
                data.write(|data| self.fill::<f32>(records, data, labels).map(|found| ids = found))
            }
        })?;
        Ok(Batch::new(Array::new(data), Array::new(label), ids))
    }
}

impl Source for Images {
    type Example = Record;

    fn start(&mut self, epoch: u64) {
        self.records.start(epoch);
    }

    fn next(&mut self) -> Result<Option<Record>> {
        self.records.next()
    }

    fn assemble(&self, records: &[Record]) -> Result<Batch> {
        self.batch(records, self.dtype)
    }
}
