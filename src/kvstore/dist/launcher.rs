//! Finds out from the environment what started this process.

use super::dmlc::{self, Attendance, Job};
use super::mpi::Family;
use crate::base::fork_gate::step_outside;
use crate::base::{Result, settings};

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

#[derive(Clone)]
pub struct Launch {
    pub family: Family,
    pub rank_count: Option<usize>,
    /// If no launcher of MPI's own has started the process.
    pub job: Option<Job>,
}

fn read_launch() -> Option<Launch> {
    let slurm_count = settings::get::<usize>(SLURM_COUNT);
    let counted = COUNTS.iter().find_map(|&(name, family)| {
        Some(Launch { family, rank_count: Some(settings::get(name)?), job: None })
    });
    let marked = MARKS.iter().find(|(name, _)| std::env::var_os(name).is_some());
    let family = marked.map(|(_, family)| *family).or(slurm_count.map(|_| Family::OpenMpi));
    counted.or(family.map(|family| Launch { family, rank_count: slurm_count, job: None }))
}

/// `None` if this process has no other ranks, and so needs no MPI.
pub fn detect() -> Result<Option<Launch>> {
    let launch = match (dmlc::role().as_deref(), read_launch()) {
        (None, launch) => launch,
        // MXNet's launcher can start the workers with `mpirun`. Its scheduler must still see them end.
        (Some("worker"), Some(launch)) => {
            if let Ok(job) = Job::from_settings() {
                step_outside(|| Attendance::get(&job))?;
            }
            Some(launch)
        }
        (Some(role), _) => match Job::from_settings()? {
            _ if role != "worker" => None,
            job if job.workers == 1 => step_outside(|| Attendance::get(&job)).map(|_| None)?,
            job => Some(Launch {
                family: Family::Mpich,
                rank_count: Some(job.workers),
                job: Some(job),
            }),
        },
    };
    Ok(launch.filter(|launch| launch.rank_count != Some(1)))
}
