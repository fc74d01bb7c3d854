//! The launcher's side of PMI 1, by which the ranks of an MPICH job exchange their addresses.

use crate::base::{Result, bail};
use std::collections::HashMap;

pub const PREFIX: &str = "cmd=";
pub const ABORT: &str = "cmd=abort";

#[derive(Default)]
pub struct Directory {
    entries: HashMap<String, String>,
    at_barrier: usize,
}

pub enum Reply {
    Later,
    ToAsker(String),
    ToAll(&'static str),
}

impl Directory {
    pub fn answer(&mut self, line: &str, rank_count: usize) -> Result<Reply> {
        let fields: HashMap<_, _> =
            line.split(' ').filter_map(|field| field.split_once('=')).collect();
        let field = |name| fields.get(name).copied().unwrap_or_default();
        let text = match field("cmd") {
            "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            "get_maxes" => "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => "appnum rc=0 appnum=0".into(),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname=remx_{}", std::process::id()),
            "get_universe_size" => format!("universe_size rc=0 size={rank_count}"),
            "put" => {
                self.entries.insert(field("key").into(), field("value").into());
                "put_result rc=0 msg=success".into()
            }
            "get" => match self.entries.get(field("key")) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
            "barrier_in" => {
                self.at_barrier = (self.at_barrier + 1) % rank_count;
                return Ok(if self.at_barrier == 0 {
                    Reply::ToAll("cmd=barrier_out")
                } else {
                    Reply::Later
                });
            }
            "finalize" => "finalize_ack rc=0".into(),
            "abort" => bail!("it exits with status {}", field("exitcode")),
            other => bail!("its MPI library sent the unknown command '{other}'"),
        };
        Ok(Reply::ToAsker(format!("{PREFIX}{text}")))
    }
}
