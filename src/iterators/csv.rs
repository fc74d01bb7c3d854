//! `CSVIter`, and the pairing of data and label lines that `LibSVMIter` shares.

use super::batcher::{Batch, Batcher, Batches, Source};
use super::batcher::{example_shape, fill_rows, label_shape, wanted_dtype};
use crate::base::param_types::Tuple;
use crate::base::params::{Pairs, Params, params};
use crate::base::room::CollectLarge;
use crate::base::{Context, DType, Result, Shape, ensure, error, settings};
use crate::formats::input_files::whole_files;
use crate::formats::text_lines::{Line, Lines};
use crate::formats::text_rows::{Number, parse_csv};
use crate::runtime::Array;
use crate::tensor::Tensor;

/// Roughly the simple operations that parsing takes for each byte.
pub const COST_PER_BYTE: usize = 8;

params! {
    pub struct Files {
        /// The file of data, or a folder of such files.
        data_csv: String,
        /// The shape of one example.
        data_shape: Tuple,
        /// The file of labels, or a folder of such files. Without one, every label is 0.
        label_csv: String = "NULL",
        /// The shape of one label.
        label_shape: Tuple = "[1]",
    }
}

#[derive(Clone)]
pub struct Row {
    pub number: u64,
    pub data: Line,
    pub label: Option<Line>,
}

pub fn label_lines(rows: &[Row]) -> Option<Vec<&Line>> {
    let lines = rows.iter().filter_map(|row| row.label.as_ref()).collect_large();
    (lines.len() == rows.len()).then_some(lines)
}

/// The lines of a data file, each with the line of a label file that goes with it.
pub struct Rows {
    data: Lines,
    labels: Option<Lines>,
    /// How many labels belong to the parts before this one.
    earlier_labels: u64,
    /// Whether to warn, once, if labels are left at the end.
    expects_no_more_labels: bool,
    taken: u64,
}

impl Rows {
    /// `labels` is a path, or `NULL`.
    pub fn new(data: Lines, labels: &str, earlier_labels: u64, is_last_part: bool) -> Result<Self> {
        let labels = (labels != "NULL").then(|| whole_files(labels).map(Lines::new)).transpose()?;
        Ok(Self { data, labels, earlier_labels, expects_no_more_labels: is_last_part, taken: 0 })
    }

    pub fn rewind(&mut self) {
        self.data.rewind();
        self.labels.iter_mut().for_each(Lines::rewind);
        self.taken = 0;
    }

    fn next_label(&mut self) -> Result<Option<Line>> {
        let Some(labels) = &mut self.labels else { return Ok(None) };
        if self.taken == 0 {
            (0..self.earlier_labels).try_for_each(|_| labels.next().map(drop))?;
        }
        labels.next()
    }

    pub fn next(&mut self) -> Result<Option<Row>> {
        let Some(data) = self.data.next()? else {
            if std::mem::take(&mut self.expects_no_more_labels)
                && let Some(extra) = self.next_label()?
            {
                let warning =
                    error!("there are more labels than rows of data, so they may not match");
                settings::warn(extra.blame(warning).message());
            }
            return Ok(None);
        };
        let (number, label) = (self.taken, self.next_label());
        self.taken += 1;
        match label? {
            None if self.labels.is_some() => {
                Err(data.blame(error!("it has no label: the label file has fewer rows")))
            }
            label => Ok(Some(Row { number, data, label })),
        }
    }
}

struct Csv {
    rows: Rows,
    data_shape: Shape,
    label_shape: Shape,
    dtype: DType,
}

pub fn open(pairs: &Pairs) -> Result<Box<dyn Batches>> {
    let p = Files::read(pairs)?;
    let source = Csv {
        data_shape: example_shape(&p.data_shape, "data_shape")?,
        label_shape: example_shape(&p.label_shape, "label_shape")?,
        rows: Rows::new(Lines::new(whole_files(&p.data_csv)?), &p.label_csv, 0, true)?,
        dtype: wanted_dtype(pairs)?,
    };
    Batcher::open(source, pairs)
}

fn parse_into<T: Number>(
    out: &Tensor,
    lines: &[&Line],
    check: impl Fn(&[T]) -> Result<()> + Sync,
) -> Result<()> {
    out.write(|values: &mut [T]| {
        let (width, cost) = (values.len() / lines.len(), COST_PER_BYTE * lines[0].text.len());
        fill_rows(values, width, cost, |index, row| {
            let parsed = parse_csv(&lines[index].text, row).and_then(|()| check(row));
            parsed.map_err(|error| lines[index].blame(error))
        })
    })
}

fn parse(lines: &[&Line], shape: &[usize], dtype: DType) -> Result<Array> {
    let out = Tensor::empty(shape, dtype, Context::CPU)?;
    let range = match dtype {
        DType::U8 => 0..=u8::MAX.into(),
        DType::I8 => i8::MIN.into()..=i8::MAX.into(),
        DType::I32 => i32::MIN.into()..=i32::MAX.into(),
        _ => i64::MIN..=i64::MAX,
    };
    match dtype {
        DType::F64 => parse_into::<f64>(&out, lines, |_| Ok(())),
        _ if dtype.is_float() => parse_into::<f32>(&out, lines, |_| Ok(())),
        _ => parse_into::<i64>(&out, lines, |row| {
            row.iter().try_for_each(|value| {
                ensure!(range.contains(value), "{value} is out of the range of {dtype}");
                Ok(())
            })
        }),
    }?;
    Ok(Array::new(out))
}

impl Source for Csv {
    type Example = Row;

    fn start(&mut self, _: u64) {
        self.rows.rewind();
    }

    fn next(&mut self) -> Result<Option<Row>> {
        self.rows.next()
    }

    fn assemble(&self, rows: &[Row]) -> Result<Batch> {
        let lines = rows.iter().map(|row| &row.data).collect_large();
        let data = parse(&lines, &[&[rows.len()], &self.data_shape[..]].concat(), self.dtype)?;
        let label = match label_lines(rows) {
            Some(lines) => parse(&lines, &label_shape(rows.len(), &self.label_shape), self.dtype),
            None => Array::zeros(&[rows.len()], self.dtype, Context::CPU),
        };
        Ok(Batch::new(data, label?, rows.iter().map(|row| row.number).collect_large()))
    }
}
