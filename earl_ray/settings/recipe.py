"""What a method is: a recipe that names its parts, and says what it can do."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from earl_ray.settings.dataset_facts import Kind
from earl_ray.settings.declarations import BATCH_SIZE, Context, Scalar, Setting, setting

ANY_INPUT: tuple[Kind, ...] = ("images", "text", "numbers", "skeletons")


@dataclass(frozen=True, kw_only=True)
class OwnSettings:
    """The settings of one part. A subclass declares each as a field, and overrides the methods that they affect."""

    def check(self, context: Context) -> None:
        """Raise an InputError if these do not go with the trial's other settings."""

    def optimizer_options(self) -> dict[str, float]:
        """Fields of `OptimizerOptions` that these set."""
        return {}

    def replay_capacity(self, buffer_size: int) -> int:
        """How much of `buffer_size` is left for the replay buffer, if the part holds samples elsewhere."""
        return buffer_size

    def extra_work(self, context: Context, samples: int) -> float:
        """Roughly how many samples the part trains on in a whole trial. It only orders and weighs trials."""
        return 0


@dataclass(frozen=True, kw_only=True)
class ReplayBatchSettings(OwnSettings):
    """Of a part that draws a batch from the buffer in each step."""

    replay_batch_size: int | None = setting("samples in a batch from the buffer; unset, batch_size", **BATCH_SIZE)


@dataclass(frozen=True)
class Part:
    """A piece of a method. Its code is named, not imported, so that planning a sweep needs no torch."""

    code: str  # package.module:name
    settings: type[OwnSettings] = OwnSettings
    # It mixes or distorts inputs, which cannot be done to tokens.
    alters_inputs: bool = False

    def build(self, *arguments: Any) -> Any:
        """Import the code and call it."""
        return pkgutil.resolve_name(self.code)(*arguments)


@dataclass(frozen=True)
class UserPart:
    """A user's function or class, with the settings that its keyword-only parameters declare."""

    code: Callable[..., Any]
    # By the parameter's name, which may differ from the setting's in letter case.
    settings: Mapping[str, Setting]

    def keywords(self, values: Mapping[str, Scalar]) -> dict[str, Scalar]:
        """The keyword arguments that give it a trial's values."""
        return {parameter: values.get(each.name, each.default) for parameter, each in self.settings.items()}

    def bound(self, values: Mapping[str, Scalar], *arguments: Any) -> Callable[..., Any]:
        """A function with those values filled in. For a class, that is an instance made with `arguments` and them."""
        keywords = self.keywords(values)
        if isinstance(self.code, type):
            return self.code(*arguments, **keywords)
        return partial(self.code, **keywords) if keywords else self.code


REPLAY_LOOP = Part("earl_ray.learn.loop:ReplayLoop")
LABEL_REPLAY = Part("earl_ray.learn.step:LabelReplay")
# The same, for a method whose replay batches may have a size of their own.
BATCH_REPLAY = Part(LABEL_REPLAY.code, ReplayBatchSettings)
EPOCH_REPLAY = Part("earl_ray.learn.step:EpochReplay")
NEAREST_MEAN = Part("earl_ray.parts.nearest_mean:NearestMeanClassifier")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A continual learning method. `earl_ray.recipe` derives one from a built-in method."""

    about: str
    # Raise this whenever the method's numbers change: it is part of the trial id.
    revision: int
    # The settings in which it departs from the dataset's protocol or from its parts' defaults.
    defaults: Mapping[str, Scalar | Callable[[Context], Scalar | None]] = field(default_factory=dict)

    # Builds the `Learner` from the bench.
    learner: Part = REPLAY_LOOP
    # Builds the loss on replayed samples from the settings. None: the method has no buffer.
    replay: Part | None = None
    # Builds the loss on the stream from the bench. None: cross-entropy.
    stream_loss: Part | None = None
    # Each builds a `LossTerm` from the bench.
    terms: tuple[Part, ...] = ()
    # Builds what takes the place of a pretrained encoder, from the encoder, its width and the settings.
    adapter: Part | None = None
    # Builds the classifier that predicts, from the one that trains and the settings.
    head: Part | None = None
    # Builds the whole classifier over fixed inputs, from their width, how many of them are an encoder's inner layers,
    # the sample format, the number of classes and the settings. It gets a table's rows as they are stored.
    classifier: Part | None = None
    # Each builds a `TaskPart` from the bench.
    task_parts: tuple[Part, ...] = ()

    # The defaults of the four settings that choose parts. None: the method offers no such choice.
    amnesia: bool | None = None
    admission: str | None = None
    eviction: str | None = None
    consolidation: str | None = None

    # ER-ACE's mask on the stream loss.
    masks_stream: bool = False
    # Otherwise, the classes that the stream loss sees: all of the dataset's, those seen so far, or the task's own.
    stream_classes: Literal["all", "seen", "task"] = "all"
    # One mean over the stream batch and the replay batch, in place of the sum of their means.
    joins_batches: bool = False
    # The buffer keeps each entry's logits.
    stores_logits: bool = False
    # Samples enter the buffer only during a task's first epoch.
    fills_in_first_epoch: bool = False
    # It learns all tasks as one.
    merges_tasks: bool = False
    # Its consolidation starts from new weights, so a second network shares none with the first.
    retrains_from_scratch: bool = False
    # False: it makes one pass over a task, and has no use for the settings of an optimizer.
    takes_gradient_steps: bool = True
    # It was made for a single pass, with long schedules inside it. So a report lets `epochs: 1` meet rivals with more.
    made_for_one_pass: bool = False
    # It infers the noise from how well samples predict each other, so it is not given the copies in a user's data.
    skips_copies: bool = False

    # What it can do.
    inputs: tuple[Kind, ...] = ANY_INPUT
    several_workers: bool = True
    exportable: bool = True
    # All that it knows is in an export, so that it can go on learning from one.
    updatable: bool = True
    # All that it has learnt is a sum over samples. So samples can have weights and be taken back, classes can be
    # merged, and a table can gain columns. Its learner has `take_back`.
    is_additive: bool = False
    # The classifier's tensors that only learning needs and that could give samples away. They go with the buffer.
    private_tensors: tuple[str, ...] = ()
    # It trains through `Step`, whose loss a user may replace.
    takes_stream_loss: bool = True
    # False: where only the head could learn, it fits that in closed form, and so computes no loss.
    steps_on_fixed_features: bool = True
    # False: it has a schedule of its own for the learning rate.
    takes_lr_schedule: bool = True

    # What it needs.
    least_buffer: int = 1  # the smallest `buffer_size`
    needs_learning_backbone: bool = False
    # It tells old classes from new ones, so no class may recur.
    needs_new_classes: bool = False
    # It decides itself what of a pretrained backbone learns, and restarts its optimizer with each task.
    adapts_pretrained: bool = False
    needs_vit: bool = False
    # False: on fixed features, it can be updated from an export that has no buffer.
    needs_buffer_on_fixed_features: bool = True

    # Roughly how many times the work of the replay loop its learner does. It only orders and weighs trials.
    relative_cost: float = 1

    # For a user's recipe: the built-in method that it changes, and the user's parts by the argument that gave each.
    base: str | None = None
    user_parts: Mapping[str, UserPart] = field(default_factory=dict)

    def predictor(self, model: Any, settings: Any) -> Any:
        """The classifier that is tested, given the one that trains and the trial's settings."""
        head = NEAREST_MEAN if settings.predict_by == "buffer_means" else self.head
        return head.build(model, settings) if head else model

    @property
    def fixed_parts(self) -> list[Part]:
        """The built-in parts that no setting chooses."""
        parts = (self.learner, self.replay, self.adapter, self.head, self.classifier, *self.task_parts)
        return [part for part in (*parts, self.stream_loss, *self.terms) if part]
