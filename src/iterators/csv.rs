//! `CSVIter`.

use super::batcher::{Batch, Batcher, Batches, Source};
use super::batcher::{example_shape, fill_rows, label_shape, wanted_dtype};
use super::labelled_rows::{
    COST_PER_BYTE, Labelled, LabelledRows, NO_FILE, check_pairing, labels_of,
};
use crate::base::param_types::Tuple;
use crate::base::params::{Pairs, Params, params};
use crate::base::room::CollectLarge;
use crate::base::{Context, DType, Result, Shape, ensure};
use crate::formats::csv_rows::{CsvRow, CsvRows};
use crate::formats::numbers::Number;
use crate::formats::text_lines::TextRows;
use crate::runtime::Array;
use crate::tensor::Tensor;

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

type Row = Labelled<CsvRow>;

struct Csv {
    rows: LabelledRows<CsvRows>,
    data_shape: Shape,
    label_shape: Shape,
    dtype: DType,
}

pub fn open(pairs: &Pairs) -> Result<Box<dyn Batches>> {
    let p = Files::read(pairs)?;
    let data_shape = example_shape(&p.data_shape, "data_shape")?;
    let label_shape = example_shape(&p.label_shape, "label_shape")?;
    let open = |uri: &str, shape: &Shape| CsvRows::open(uri, shape.iter().product());
    let mut data = open(&p.data_csv, &data_shape)?;
    let mut labels =
        (p.label_csv != NO_FILE).then(|| open(&p.label_csv, &label_shape)).transpose()?;
    if let Some(labels) = &mut labels {
        check_pairing(&mut data, labels)?;
    }
    let rows = LabelledRows::new(data, labels, 0);
    Batcher::open(Csv { rows, data_shape, label_shape, dtype: wanted_dtype(pairs)? }, pairs)
}

fn parse_into<T: Number>(
    out: &Tensor,
    lines: &[&CsvRow],
    check: impl Fn(&[T]) -> Result<()> + Sync,
) -> Result<()> {
    out.write(|values: &mut [T]| {
        let (width, cost) = (values.len() / lines.len(), COST_PER_BYTE * lines[0].byte_len());
        fill_rows(values, width, cost, |index, row| {
            let parsed = lines[index].parse(row).and_then(|()| check(row));
            parsed.map_err(|error| CsvRows::place(lines[index]).blame(error))
        })
    })
}

fn parse(lines: &[&CsvRow], shape: &[usize], dtype: DType) -> Result<Array> {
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
        let label = match labels_of(rows) {
            Some(lines) => parse(&lines, &label_shape(rows.len(), &self.label_shape), self.dtype),
            None => Array::zeros(&[rows.len()], self.dtype, Context::CPU),
        };
        Ok(Batch::new(data, label?, rows.iter().map(|row| row.number).collect_large()))
    }
}
