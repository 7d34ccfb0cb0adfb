"""What runs in a Tune actor or a Train worker: the trials of one job, one after another."""

import gc
import uuid
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeGuard

import ray
import torch

from earl_ray.cluster.actors import client_of
from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.capture import captured
from earl_ray.cluster.data_server import on_this_node
from earl_ray.cluster.devices import usable_gpu
from earl_ray.cluster.mailbox import MailboxClient
from earl_ray.cluster.messages import Attempt, Claim, Halt, Probed, WorkerMessage
from earl_ray.cluster.nodes import own_resources
from earl_ray.cluster.shared_rows import sharing_rows
from earl_ray.datasets.assets import TrialAssets
from earl_ray.errors import SweepError, describe
from earl_ray.gpu_probe.measure import Room, probe
from earl_ray.gpu_probe.profile import GpuProfile
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.process_group import PeerLost, ProcessGroup
from earl_ray.progress_bar import reported_to
from earl_ray.trial.execution import execute
from earl_ray.trial.messages import Encoding, Notice, OutOfMemory, Printed

Post = Callable[[WorkerMessage], None]
# What this process has probed, by kind of trial. Trials that were offered before the probe ended lack its findings.
_OWN_PROFILES: dict[str, GpuProfile] = {}


def work_alone(mailbox: Any, job: int, demand: Demand) -> None:
    """Run a job in this Tune actor."""
    client = client_of(mailbox, job, demand)
    work(client, ProcessGroup(), usable_gpu, client.next_claim)


def work(
    client: MailboxClient,
    process_group: ProcessGroup,
    find_gpu: Callable[[], torch.device],
    next_claim: Callable[[], Claim | None],
) -> None:
    """Run trials until `next_claim` has no more, and post what comes of each to the mailbox."""
    demand, post = client.demand, client.post
    try:
        hardware = Hardware(find_gpu() if demand.gpus else torch.device("cpu"), process_group, gpu_share=demand.gpus)
    except SweepError as error:
        post(Halt(str(error)))
        raise
    torch.set_num_threads(max(1, int(demand.cpus)))
    while claim := next_claim():
        with sharing_rows(claim.data_server, client.job):
            if chosen := _as_probed(claim, hardware, demand, post):
                _run_trial(claim, chosen, post)
        # What this trial leaves would count against the next, and against its neighbours on the GPU.
        gc.collect()
        torch.cuda.empty_cache()


def room_for_trials(cpus_each: float, most: int) -> Room:
    """What this node has for each of its GPUs, if a trial takes so many CPUs."""
    node = own_resources()
    return Room(min(most, int(node["CPU"] / node["GPU"] / cpus_each)), node["memory"] / node["GPU"])


def _as_probed(claim: Claim, hardware: Hardware, demand: Demand, post: Post) -> Hardware | None:
    """The hardware with or without CUDA graphs, or None if the trial goes back to get a smaller share of the GPU."""
    trial, order = claim.trial, claim.probe_order
    if order is None:
        return replace(hardware, cuda_graphs=False) if claim.is_fallback else hardware

    def suffices(profile: GpuProfile | None) -> TypeGuard[GpuProfile]:
        return profile is not None and (order.most_per_gpu == 1 or profile.trials_per_gpu is not None)

    if not suffices(profile := order.profiles.get(hardware.name)):
        if not suffices(profile := _OWN_PROFILES.get(order.kind)):
            post(Notice(trial.id, f"Probing what the {hardware.name} gains from CUDA graphs and from sharing it."))
            room = room_for_trials(max(1, demand.cpus), order.most_per_gpu) if order.most_per_gpu > 1 else None
            profile = _OWN_PROFILES[order.kind] = probe(trial, assets_of(claim), hardware, room)
        returns_trial = order.most_per_gpu > 1 and profile.trials_per_gpu != 1
        post(Probed(trial.id, profile, returns_trial))
        if returns_trial:
            return None
    return replace(hardware, cuda_graphs=profile.cuda_graphs)


def assets_of(claim: Claim) -> TrialAssets:
    """The trial's data, weights and code, with their files on this node."""
    return on_this_node(ray.get(claim.assets), claim.data_server, claim.driver_node)


def _run_trial(claim: Claim, hardware: Hardware, post: Post) -> None:
    trial, process_group = claim.trial, hardware.process_group
    post(attempt := _new_attempt(trial.id, hardware))
    try:
        with (
            captured(attempt.output_file, lambda content: post(Printed(trial.id, attempt.output_name, content))),
            reported_to(lambda share: post(Encoding(trial.id, share))),
        ):
            checkpoint = ray.get(claim.checkpoint) if claim.checkpoint else None
            result = execute(trial, assets_of(claim), hardware, checkpoint, post)
    except (PeerLost, ray.exceptions.RayError):
        # Not this trial's doing. Another job resumes it.
        raise
    except Exception as error:
        out_of_memory = isinstance(error, torch.OutOfMemoryError)
        post(OutOfMemory(trial.id, describe(error)) if out_of_memory else trial.failure(error))
        if process_group.size > 1:
            # The other workers may be waiting for this one in a collective, so all must be replaced.
            raise
        if hardware.uses_graphs or isinstance(error, torch.AcceleratorError):
            # CUDA may be unusable in this process now, so the job ends.
            raise
    else:
        if process_group.rank == 0:
            post(result)


def _new_attempt(trial_id: str, hardware: Hardware) -> Attempt:
    context = ray.get_runtime_context()
    return Attempt(
        trial_id,
        ray.cloudpickle.dumps(context.current_actor),
        context.get_node_id(),
        output_name=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-worker{hardware.process_group.rank}",
        output_file=Path(context.get_temp_dir(), context.get_session_name(), f"printed-{uuid.uuid4().hex}"),
        cuda_graphs=hardware.uses_graphs,
        train_group=ray.util.get_current_placement_group() if hardware.process_group.size > 1 else None,
    )
