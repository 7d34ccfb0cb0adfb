"""Settings that are each valid, and still cannot go together."""

from earl_ray.errors import InputError
from earl_ray.spec.backbones import BACKBONES, PRETRAINED, backbone_facts, is_pretrained
from earl_ray.spec.catalog import DatasetFacts
from earl_ray.spec.class_order import class_numbers
from earl_ray.spec.recipes import Recipe
from earl_ray.spec.settings import NOISE_BY_RATE, Settings

# They divide theirs into several.
_LEAST_BUFFER: dict[object, int] = {"spr": 3, "cnll": 10}


def check_together(settings: Settings, facts: DatasetFacts, recipe: Recipe) -> None:
    _check_method(settings, facts, recipe)
    _check_data(settings, facts)
    _check_noise(settings, facts)
    _check_learner(settings, recipe)


def candidates_in(batch_size: int, alpha: float | None) -> int:
    """How many samples of a batch pass admission."""
    return round((1 - (alpha or 0)) * batch_size)


def _check_data(settings: Settings, facts: DatasetFacts) -> None:
    if settings.dataset == "digits" and settings.data is not None:
        raise InputError(
            "data: digits is embedded and reads no files. Name the dataset that is there, as in dataset: cifar10, "
            "or dataset: custom for your own."
        )
    if facts.fixed_tasks and settings.tasks != facts.fixed_tasks:
        raise InputError(f"tasks: the data itself has {facts.fixed_tasks} tasks. Leave tasks unset.")
    if facts.fixed_tasks and settings.class_order != "natural":
        raise InputError("class_order: the data itself fixes the order of its tasks. Leave class_order unset.")
    class_numbers(settings.class_order, facts)  # Refuses an order that does not fit the data.
    if not facts.fixed_tasks and settings.tasks > facts.classes:
        raise InputError(
            f"tasks: {settings.tasks} is more than the {facts.classes} classes of {settings.dataset}. "
            f"Use {facts.classes} or fewer."
        )
    if facts.kind not in backbone_facts(settings.backbone).reads:
        every = BACKBONES | {f"{library}:NAME": each for library, each in PRETRAINED.items()}
        fitting = " or ".join(name for name, each in every.items() if facts.kind in each.reads)
        raise InputError(f"backbone: {settings.backbone} cannot read {facts.kind}. Use {fitting}.")
    if settings.augment and facts.kind != "images":
        raise InputError(f"augment: there is no augmentation for {facts.kind}. Leave augment unset.")


def _check_noise(settings: Settings, facts: DatasetFacts) -> None:
    if settings.noise in NOISE_BY_RATE and settings.noise_rate is None:
        raise InputError(f"noise: {settings.noise} needs a noise_rate, such as 0.4.")
    if settings.noise == "systematic" and not facts.superclasses:
        raise InputError(f"noise: systematic needs superclasses, and {settings.dataset} has none. Use asymmetric.")
    if settings.noise == "human" and settings.dataset not in ("cifar10", "cifar100"):
        raise InputError("noise: human exists for cifar10 and cifar100. For labels of your own, use noise: file.")
    if settings.noise == "file" and settings.noise_file is None:
        raise InputError("noise: file needs a noise_file, with a label for each training sample.")
    if settings.noise == "clip" and (facts.kind != "images" or facts.fixed_tasks):
        raise InputError("noise: clip labels images, and only those whose task the data does not fix.")


def _check_method(settings: Settings, facts: DatasetFacts, recipe: Recipe) -> None:
    method = settings.method
    # A frozen backbone turns anything into numbers.
    kind = "numbers" if settings.reads_features else facts.kind
    least = _LEAST_BUFFER.get(recipe.learner, 0 if recipe.defaults.get("buffer_size") == 0 else 1)
    if settings.buffer_size is not None and settings.buffer_size < least:
        raise InputError(f"buffer_size: {method} needs at least {least}. For no buffer, use method: finetune.")
    if kind not in recipe.reads:
        raise InputError(f"method: {method} works on {' and '.join(recipe.reads)}, and cannot take {kind}.")
    if kind == "text" and settings.consolidation in ("mixmatch", "dividemix", "puridiver"):
        raise InputError(
            f"consolidation: {settings.consolidation} mixes or distorts inputs, so text needs freeze: true."
        )
    if kind == "text" and settings.eviction == "rainbow":
        raise InputError("eviction: rainbow distorts inputs, so text needs freeze: true.")
    if recipe.learns_features and (settings.freeze or settings.backbone == "linear"):
        raise InputError(f"method: {method} learns features, so it needs a backbone that is neither frozen nor linear.")
    if recipe.adapter and not is_pretrained(settings.backbone):
        raise InputError(f"method: {method} adapts a pretrained network. Use a timm: or hf: backbone.")
    if settings.workers > 1 and recipe.learner not in ("loop", "gdumb", "second_split", "slda", "earl_plus"):
        raise InputError(f"workers: {method} has a loop of its own, which runs on one worker. Leave workers at 1.")
    if recipe.learner == "second_split" and settings.epochs == 1:
        raise InputError("epochs: second_split needs at least one for each of its two halves.")
    if recipe.learner == "gdumb" and settings.consolidation == "none":
        raise InputError("consolidation: gdumb learns only while it consolidates, so none would learn nothing.")
    if (settings.l2p_top or 0) > (settings.prompt_pool or 0):
        raise InputError(f"l2p_top: {settings.l2p_top} is more than the {settings.prompt_pool} of prompt_pool.")
    if recipe.adapter == "coda_prompt" and (
        (settings.prompt_pool or 0) < settings.tasks or (settings.prompt_length or 0) % 2
    ):
        raise InputError(f"method: {method} needs a prompt_pool of at least tasks, and an even prompt_length.")


def _check_learner(settings: Settings, recipe: Recipe) -> None:
    # earl_plus admits by class, not by batch.
    if recipe.learner != "earl_plus" and candidates_in(settings.batch_size, settings.alpha) == 0:
        raise InputError(
            f"alpha: {settings.alpha} admits no sample from a batch of {settings.batch_size}, so the buffer "
            "would stay empty. Lower alpha or raise batch_size."
        )
    if settings.workers > settings.batch_size:
        raise InputError(
            f"workers: {settings.workers} cannot share a batch of {settings.batch_size}. Use fewer workers."
        )
