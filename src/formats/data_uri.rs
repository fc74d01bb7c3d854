//! The name of a data set: `first;second?key=value&key=value#cache`, where each item of the list
//! is a file, a folder, or a folder and a regular expression for the names in it.

use super::input_files::{InputFile, Piece};
use super::paths::{about, local_path};
use crate::base::room::{self, CollectLarge};
use crate::base::{Result, bail, ensure, error};
use regex_lite::Regex;
use std::fs;
use std::path::{Path, PathBuf};

pub struct DataUri<'a> {
    /// All of each file that is not empty.
    pub files: Vec<Piece>,
    pub options: Vec<(&'a str, &'a str)>,
}

impl<'a> DataUri<'a> {
    pub fn open(uri: &'a str) -> Result<Self> {
        let exists = |name: &str| local_path(name).is_ok_and(Path::exists);
        let split = |text: &'a str, mark: char| text.rsplit_once(mark).unwrap_or((text, ""));
        // A cache only spares a remote store, so it is ignored. A name may hold any of the marks.
        let usual = split(split(uri, '#').0, '?');
        let readings = [(uri, ""), (split(uri, '#').0, ""), usual, split(uri, '?')];
        let names_files = |(list, _): &(&str, _)| exists(list) || items(list).all(exists);
        let (list, query) = readings.into_iter().find(names_files).unwrap_or(usual);
        let option = |pair: &'a str| {
            pair.split_once('=').ok_or_else(|| error!("{uri}: '{pair}' is not a key=value option"))
        };
        let options = query.split_terminator('&').map(option).collect::<Result<_>>()?;
        let mut files = Vec::new();
        for name in if exists(list) { vec![list] } else { items(list).collect_large() } {
            for path in paths_of(local_path(name)?)? {
                room::push(&mut files, whole_file(&path)?);
            }
        }
        files.retain(|file| !file.bytes.is_empty());
        ensure!(!files.is_empty(), "{uri} is empty");
        Ok(Self { files, options })
    }

    /// A misspelt option would otherwise change how the numbers are read without a word.
    pub fn check_options(&self, format: &str, known: &[&str]) -> Result<()> {
        for &(key, value) in &self.options {
            if key == "format" {
                ensure!(value == format, "the option format must be {format}, not {value}");
            } else {
                ensure!(known.contains(&key), "the option {key} is not among {}", known.join(", "));
            }
        }
        Ok(())
    }

    pub fn option<T: std::str::FromStr>(&self, key: &str) -> Result<Option<T>> {
        let Some((_, value)) = self.options.iter().find(|pair| pair.0 == key) else {
            return Ok(None);
        };
        value.parse().map(Some).map_err(|_| error!("the option {key} cannot be '{value}'"))
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(';').filter(|item| !item.is_empty())
}

fn whole_file(path: &Path) -> Result<Piece> {
    // Files are opened again for each epoch, perhaps from another working directory.
    let path = std::path::absolute(path).map_err(|cause| about(path, cause))?;
    let file = InputFile::open(path.into())?;
    Ok(Piece { bytes: 0..file.len()?, path: file.path })
}

fn paths_of(item: &Path) -> Result<Vec<PathBuf>> {
    let missing = match fs::metadata(item) {
        Ok(found) if found.is_dir() => return visible_files(item, |_| true),
        Ok(_) => return Ok(vec![item.into()]),
        Err(cause) => about(item, cause),
    };
    let name = item.file_name().unwrap_or_default().to_string_lossy();
    let folder = Path::new(".").join(item.parent().unwrap_or(item));
    // A plain name has a dot too, and must not stand for another file when its own is missing.
    if !folder.is_dir() || !name.contains(['*', '+', '[', '(', '{', '|', '\\']) {
        return Err(missing);
    }
    let matches = match Regex::new(&format!("^(?:{name})$")) {
        Ok(pattern) => visible_files(&folder, |name| pattern.is_match(name))?,
        Err(_) => Vec::new(),
    };
    if matches.is_empty() {
        let item = item.display();
        bail!("no file matches {item}: a pattern is a regular expression, such as part-.*csv");
    }
    Ok(matches)
}

/// In the order of their names.
fn visible_files(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(|cause| about(folder, cause))? {
        let entry = entry.map_err(|cause| about(folder, cause))?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if !name.starts_with('.') && is_wanted(&name) && entry.path().is_file() {
            room::push(&mut paths, entry.path());
        }
    }
    paths.sort_unstable();
    Ok(paths)
}
