"""Settings that are each valid, and still cannot go together."""

from earl_ray.errors import InputError
from earl_ray.settings.backbones import BACKBONES, PATCH_SIDE, PATCHES, PRETRAINED, backbone_facts, is_pretrained
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.class_order import class_numbers
from earl_ray.settings.dataset_facts import DatasetFacts
from earl_ray.settings.declarations import Context
from earl_ray.settings.recipe import Recipe
from earl_ray.settings.registry import chosen_parts
from earl_ray.settings.trial import NOISE_BY_RATE, PIXEL_SCENARIOS, Settings

# Every task so far is tested on the whole test set after each, so the time grows with the square of their number.
_MOST_TASKS_WITH_ALL_CLASSES = 1000

# As for `max_tokens`. Two of the tokens mark where a window starts and ends.
_SHORTEST_WINDOW = 8


def check_problem(settings: Settings, facts: DatasetFacts) -> None:
    """Refuse tasks, noise or a backbone that do not fit the data."""
    if not settings.has_new_classes:
        _check_scenario(settings, facts)
    _check_data(settings, facts)
    _check_noise(settings, facts)
    if settings.noise == "open_set":
        _check_open_set(settings, facts)
    if settings.first_task_classes:
        _check_first_task(settings, facts)
    if settings.blur:
        _check_blur(settings, facts)
    if settings.has_lr_schedule and settings.epochs == 1:
        raise InputError(f"lr_schedule: {settings.lr_schedule} goes by epochs, and a task has only one. Use constant.")
    if settings.anytime_every and settings.anytime_every < (settings.batch_size or 1):
        raise InputError(f"anytime_every: the model changes only once a batch. Use {settings.batch_size} or more.")


def check_method(settings: Settings, facts: DatasetFacts, recipe: Recipe) -> None:
    """Refuse what the method or one of its parts declares that it cannot do."""
    context = Context(settings.flat(), facts)
    _check_inputs(settings, context, recipe)
    _check_needs(settings, recipe)
    for own in settings.of_each_part(recipe):
        own.check(context)


def _check_scenario(settings: Settings, facts: DatasetFacts) -> None:
    scenario = settings.scenario
    if facts.fixed_tasks:
        raise InputError(f"scenario: {scenario} makes the tasks, and the data itself fixes those. Leave it unset.")
    divides_classes = {
        "class_order": settings.class_order != "natural",
        "first_task_classes": settings.first_task_classes,
        "blur": settings.blur,
    }
    for name, is_set in divides_classes.items():
        if is_set:
            raise InputError(f"{name}: under scenario: {scenario} every task has all classes. Leave {name} unset.")
    if settings.tasks > _MOST_TASKS_WITH_ALL_CLASSES:
        raise InputError(f"tasks: scenario: {scenario} takes at most {_MOST_TASKS_WITH_ALL_CLASSES:,} tasks.")
    if scenario in PIXEL_SCENARIOS and facts.kind != "images":
        raise InputError(f"scenario: {scenario} moves pixels, and this data has {facts.kind}.")
    if settings.transforms_tasks and facts.kind == "text":
        raise InputError(f"scenario: {scenario} would get a tensor of stored samples, and texts are none.")
    if scenario == "permuted" and settings.augment:
        raise InputError("augment: a crop or a flip of permuted pixels is another permutation. Use augment: false.")


def _check_first_task(settings: Settings, facts: DatasetFacts) -> None:
    if facts.fixed_tasks:
        raise InputError("first_task_classes: the data itself fixes each sample's task. Leave it unset.")
    first, later_tasks = settings.first_task_classes or 0, settings.tasks - 1
    known = settings.known_classes(facts.classes)
    if not later_tasks:
        raise InputError("first_task_classes: tasks counts the first task too, so it must be at least 2.")
    if known - first < later_tasks:
        raise InputError(
            f"first_task_classes: {first} of the {known} classes would leave one of the {later_tasks} later tasks "
            f"without a class. Use {known - later_tasks} or fewer, or fewer tasks."
        )


def _check_data(settings: Settings, facts: DatasetFacts) -> None:
    if facts.embedded and settings.data is not None:
        raise InputError(
            f"data: {settings.dataset} is embedded and reads no files. Name the dataset that is there, as in "
            "dataset: cifar10, or dataset: custom for your own."
        )
    if facts.fixed_tasks and settings.tasks != facts.fixed_tasks:
        raise InputError(f"tasks: the data itself has {facts.fixed_tasks} tasks. Leave tasks unset.")
    if facts.fixed_tasks and settings.class_order != "natural":
        raise InputError("class_order: the data itself fixes the order of its tasks. Leave class_order unset.")
    class_numbers(settings.class_order, facts)  # Refuses an order that does not fit the data.
    if settings.has_new_classes and not facts.fixed_tasks and settings.tasks > facts.classes:
        raise InputError(
            f"tasks: {settings.tasks} is more than the {facts.classes} classes of {settings.dataset}. "
            f"Use {facts.classes} or fewer."
        )
    if facts.kind not in backbone_facts(settings.backbone).reads:
        every = BACKBONES | {f"{library}:NAME": each for library, each in PRETRAINED.items()}
        fitting = " or ".join(name for name, each in every.items() if facts.kind in each.reads)
        raise InputError(f"backbone: {settings.backbone} cannot read {facts.kind}. Use {fitting}.")
    if facts.kind == "text" and facts.has_table_values and not settings.freeze:
        raise InputError(
            "freeze: an encoder that learns reads text alone, and the table has other inputs too. "
            "Use freeze: true, or name those columns in ignore."
        )
    if settings.backbone == PATCHES and settings.augment:
        raise InputError("augment: the features of patches are computed once for each image. Leave augment unset.")
    if settings.backbone == PATCHES and settings.image_size not in (None, PATCH_SIDE):
        raise InputError(f"image_size: patches sees every image at {PATCH_SIDE} pixels. Leave image_size unset.")
    if settings.text_window and settings.text_window < _SHORTEST_WINDOW:
        raise InputError(f"text_window: give at least {_SHORTEST_WINDOW} tokens, or 0 to read a text at once.")
    if settings.augment and facts.kind != "images":
        raise InputError(f"augment: there is no augmentation for {facts.kind}. Leave augment unset.")


def _check_noise(settings: Settings, facts: DatasetFacts) -> None:
    if settings.noise in NOISE_BY_RATE and settings.noise_rate is None:
        raise InputError(f"noise: {settings.noise} needs a noise_rate, such as 0.4.")
    if settings.noise == "systematic" and not facts.superclasses:
        raise InputError(f"noise: systematic needs superclasses, and {settings.dataset} has none. Use asymmetric.")
    if settings.noise == "instance" and facts.kind not in ("images", "numbers"):
        raise InputError(f"noise: instance is made from pixels or numbers, and not from {facts.kind}. Use symmetric.")
    if settings.noise == "human" and not facts.human_labels:
        labelled = " and ".join(name for name, each in DATASETS.items() if each.human_labels)
        raise InputError(f"noise: human exists for {labelled}. For labels of your own, use noise: file.")
    if settings.noise == "file" and settings.noise_file is None:
        raise InputError("noise: file needs a noise_file, with a label for each training sample.")
    if settings.noise == "clip" and (facts.kind != "images" or facts.fixed_tasks):
        raise InputError("noise: clip labels images, and only those whose task the data does not fix.")


def _check_open_set(settings: Settings, facts: DatasetFacts) -> None:
    known = settings.known_classes(facts.classes)
    if facts.fixed_tasks:
        raise InputError("noise: open_set takes classes out of the tasks, and the data itself fixes those.")
    if not 2 <= known < facts.classes:
        raise InputError(
            f"open_set_share: {settings.open_set_share} takes out {facts.classes - known} of the {facts.classes} "
            "classes. It must take out at least one, and leave at least two."
        )
    if settings.has_new_classes and settings.tasks > known:
        raise InputError(
            f"tasks: {settings.tasks} is more than the {known} classes that open_set leaves. Use {known} or fewer."
        )
    if settings.imbalance:
        raise InputError("imbalance: the tail's classes are those that noise: open_set takes out. Use one of the two.")


def _check_blur(settings: Settings, facts: DatasetFacts) -> None:
    if facts.fixed_tasks:
        raise InputError("blur: the data itself fixes each sample's task. Leave blur unset.")
    if settings.tasks < 2:
        raise InputError("blur: it moves samples to other tasks, so it needs at least two tasks.")


def _check_inputs(settings: Settings, context: Context, recipe: Recipe) -> None:
    # A frozen backbone turns anything into numbers.
    kind = "numbers" if settings.reads_features else context.facts.kind
    if kind not in recipe.inputs:
        raise InputError(f"method: {settings.method} works on {' and '.join(recipe.inputs)}, and cannot take {kind}.")
    for name, part in chosen_parts(context.values).items():
        if kind == "text" and part.alters_inputs:
            raise InputError(f"{name}: {context[name]} mixes or distorts inputs, so text needs freeze: true.")


def _check_needs(settings: Settings, recipe: Recipe) -> None:
    method = settings.method
    if settings.buffer_size is not None and settings.buffer_size < recipe.least_buffer:
        raise InputError(
            f"buffer_size: {method} needs at least {recipe.least_buffer}. For no buffer, use method: finetune."
        )
    if recipe.needs_learning_backbone and settings.has_fixed_features:
        raise InputError(f"method: {method} learns features, so it needs a backbone that is neither frozen nor linear.")
    takes_no_step = settings.has_fixed_features and not (
        recipe.steps_on_fixed_features or "learner" in recipe.user_parts
    )
    if takes_no_step and (losses := sorted(recipe.user_parts.keys() & {"stream_loss", "extra_loss"})):
        raise InputError(
            f"method: on fixed features {recipe.base} takes no gradient step, so {method} would never use its "
            f"{losses[0]}. Use a backbone that learns, or another base."
        )
    if recipe.needs_new_classes and (settings.blur or not settings.has_new_classes):
        cause = "blur" if settings.blur else f"scenario: {settings.scenario}"
        raise InputError(f"method: {method} tells old classes from new ones, and under {cause} the classes recur.")
    if settings.predict_by == "buffer_means" and recipe.head:
        raise InputError(f"predict_by: {method} is defined by a head of its own. Leave predict_by unset.")
    if recipe.adapts_pretrained and not is_pretrained(settings.backbone):
        raise InputError(f"method: {method} adapts a pretrained network. Use a timm: or hf: backbone.")
    if settings.has_lr_schedule and not recipe.takes_lr_schedule:
        raise InputError(f"lr_schedule: {method} has a schedule of its own. Leave lr_schedule unset.")
    if settings.save_model and not recipe.exportable:
        raise InputError(f"save_model: {method} declares that it cannot be exported. Leave save_model unset.")
    if settings.workers > 1 and not recipe.several_workers:
        raise InputError(f"workers: {method} has a loop of its own, which runs on one worker. Leave workers at 1.")
    if settings.takes_gradient_steps and settings.workers > settings.batch_size:
        raise InputError(
            f"workers: {settings.workers} cannot share a batch of {settings.batch_size}. Use fewer workers."
        )


def check_additive(recipe: Recipe, method: str, action: str) -> None:
    """Raise an InputError unless the method is additive, which this action needs."""
    if not recipe.is_additive:
        raise InputError(f"{method} cannot {action}, because it keeps no sums over its samples. ridge can.")
