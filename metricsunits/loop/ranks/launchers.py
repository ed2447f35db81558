"""This process's rank, as PyTorch, Lightning, Open MPI, PMI or Slurm tells it."""

import os
import sys
from collections.abc import Mapping
from typing import NamedTuple

RUN_ID = "TORCHELASTIC_RUN_ID"
_RENDEZVOUS = (RUN_ID, "MASTER_ADDR", "MASTER_PORT")
# The variables of the rank and the world's size, and those that tell one launch from any other.
# A launcher comes before those that it may itself have been started by.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", ()),
    ("LOCAL_RANK", "WORLD_SIZE", ()),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")),
    ("PMI_RANK", "PMI_SIZE", ("PMI_JOBID", "PMI_KVSNAME")),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")),
    ("SLURM_PROCID", "SLURM_NTASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")),
)


class Rank(NamedTuple):
    name: str
    number: int | None
    world_size: int
    job: str  # The same on all ranks,
    is_unique: bool  # and whether on no other launch's.


def rank_of_this_process() -> Rank | None:
    found = _told_by(os.environ)
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return found
    number, size = distributed.get_rank(), distributed.get_world_size()
    if found and found.world_size == size:
        return found._replace(name=f"rank{number}", number=number)
    return Rank(f"rank{number}", number, size, _job(os.environ, _RENDEZVOUS, size), False)


def _job(env: Mapping[str, str], names: tuple[str, ...], size: int) -> str:
    return " ".join(map(str, [*map(env.get, names), size]))


def _number(env: Mapping[str, str], name: str) -> int | None:
    text = env.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _told_by(env: Mapping[str, str]) -> Rank | None:
    for rank_name, size_name, identity in _LAUNCHERS:
        number, size = _number(env, rank_name), _number(env, size_name)
        if number is None or size is None:
            continue
        # A batch script has the variables of a first task, though it is the only process.
        in_batch_script = env.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in env and not number
        if rank_name != "RANK" and (size < 2 or (rank_name == "SLURM_PROCID" and in_batch_script)):
            return None
        is_unique = any(name in env for name in identity)
        job = _job(env, identity if identity else _RENDEZVOUS, size)
        if rank_name == "LOCAL_RANK" and (node := _number(env, "NODE_RANK") or _number(env, "GROUP_RANK")):
            if not (per_node := _number(env, "LOCAL_WORLD_SIZE")):
                return Rank(f"node{node}-rank{number}", None, size, job, is_unique)
            number += node * per_node
        return Rank(f"rank{number}", number, size, job, is_unique)
    return None
