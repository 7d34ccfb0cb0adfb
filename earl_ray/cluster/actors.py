"""Placing the sweep's own actors and tasks, which take no CPU, and calling them."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.mailbox import MailboxClient


def start_beside_driver(actor: type, **options: Any) -> Any:
    """Start an actor on the driver's node, which outlives the workers' nodes."""
    return on_node(actor, ray.get_runtime_context().get_node_id(), **options).remote()


def on_node(actor_or_function: Any, node_id: str, **options: Any) -> Any:
    """Its remote form, bound to one node. It takes no CPU, so it does not wait for the trials there."""
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(actor_or_function).options(num_cpus=0, scheduling_strategy=strategy, **options)


def client_of(mailbox: Any, job: int, demand: Demand) -> MailboxClient:
    """A job's client of the mailbox actor."""
    return MailboxClient(job, demand, lambda method, *arguments: ray.get(getattr(mailbox, method).remote(*arguments)))
