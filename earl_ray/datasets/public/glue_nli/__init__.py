"""Six datasets of natural language inference, each of which is a task."""

from earl_ray.settings.dataset_facts import DatasetFacts, Download, archives, words

_THREE_WAY = words("entailment neutral contradiction")
# In the paper's order of tasks.
NLI_TASKS = {
    "mnli": _THREE_WAY,
    "sick": _THREE_WAY,
    "rte": words("entailment not_entailment"),
    "scitail": words("entails neutral"),
    "qnli": words("entailment not_entailment"),
    "snli": _THREE_WAY,
}

GLUE_NLI = DatasetFacts(
    name="glue_nli",
    title="GLUE NLI",
    about="six tasks of natural language inference",
    kind="text",
    class_names=tuple(f"{task}:{label}" for task, labels in NLI_TASKS.items() for label in labels),
    has_classes_per_task=True,
    fixed_tasks=6,
    task_epochs=(3, 20, 20, 20, 3, 3),
    defaults={
        "backbone": "hf:google-bert/bert-base-uncased",
        "tasks": 6,
        "batch_size": 16,
        "optimizer": "adamw",
        "lr": 3e-4,
        "weight_decay": 0.01,
        "augment": False,
        "buffer_size": 5000,
    },
    layouts="earl_ray.datasets.public.glue_nli.reader:LAYOUTS",
    downloads=(
        *archives("https://dl.fbaipublicfiles.com/glue/data/", "MNLI.zip", "QNLIv2.zip", "RTE.zip"),
        *archives("https://nlp.stanford.edu/projects/snli/", "snli_1.0.zip"),
        *archives("http://data.allenai.org.s3.amazonaws.com/downloads/", "SciTailV1.1.zip"),
        Download("https://zenodo.org/record/2787612/files/SICK.zip", unpack_into="SICK"),
    ),
)
