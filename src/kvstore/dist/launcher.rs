//! Finds out from the environment what started this process.

use super::mpi::Family;
use crate::base::params::Pairs;
use crate::base::sync::Mutex;
use crate::base::{Error, Result, error, settings};

/// A variable that a launcher sets, and the MPI that usually goes with it. The first found counts.
/// These hold the number of ranks.
const COUNTS: [(&str, Family); 3] = [
    ("OMPI_COMM_WORLD_SIZE", Family::OpenMpi),
    ("PMI_SIZE", Family::Mpich),
    ("MV2_COMM_WORLD_SIZE", Family::Mpich),
];
/// These only show that there is a launcher.
const MARKS: [(&str, Family); 4] = [
    ("PMIX_RANK", Family::OpenMpi),
    ("PMI_RANK", Family::Mpich),
    ("PMI_PORT", Family::Mpich),
    ("PALS_RANKID", Family::Mpich),
];
/// `srun` sets this whichever MPI it serves, and even if it serves none.
const SLURM_COUNT: &str = "SLURM_STEP_NUM_TASKS";

static GIVEN_ROLE: Mutex<Option<String>> = Mutex::new(None);

#[derive(Clone, Copy)]
pub struct Launch {
    pub family: Family,
    pub rank_count: Option<usize>,
}

pub fn note_old_launcher_settings(pairs: &Pairs) {
    if let Some((_, role)) = pairs.iter().rev().find(|(key, _)| *key == "DMLC_ROLE") {
        *GIVEN_ROLE.lock() = Some(role.to_string());
    }
}

/// What the original's launcher told this process to be.
pub fn old_launcher_role() -> Option<String> {
    GIVEN_ROLE.lock().clone().or_else(|| settings::get("DMLC_ROLE"))
}

pub fn no_servers() -> Error {
    let workers = settings::get::<usize>("DMLC_NUM_WORKER").unwrap_or(4);
    error!(
        "remx has no parameter servers and no scheduler, and runs dist stores on MPI. Leave \
         DMLC_ROLE unset, and start only the workers: mpirun -n {workers} python train.py"
    )
}

fn read_launch() -> Option<Launch> {
    let slurm_count = settings::get::<usize>(SLURM_COUNT);
    let counted = COUNTS.iter().find_map(|&(name, family)| {
        Some(Launch { family, rank_count: Some(settings::get(name)?) })
    });
    let marked = MARKS.iter().find(|(name, _)| std::env::var_os(name).is_some());
    let family = marked.map(|(_, family)| *family).or(slurm_count.map(|_| Family::OpenMpi));
    counted.or(family.map(|family| Launch { family, rank_count: slurm_count }))
}

/// `None` if this process is a world of one, which needs no MPI.
pub fn detect() -> Result<Option<Launch>> {
    let launch = read_launch();
    match old_launcher_role() {
        // The old launcher can start its servers with `mpirun`, and they must not train either.
        Some(role) if launch.is_none() || role != "worker" => Err(no_servers()),
        _ => Ok(launch.filter(|launch| launch.rank_count != Some(1))),
    }
}
