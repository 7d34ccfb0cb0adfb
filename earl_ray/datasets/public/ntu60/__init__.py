"""NTU RGB+D 60 (Shahroudy et al., 2016)."""

from earl_ray.settings.dataset_facts import DatasetFacts, numbered, protocol

NTU60 = DatasetFacts(
    name="ntu60",
    title="NTU-60",
    about="skeletons of 60 actions (NTU RGB+D), split by performer",
    kind="skeletons",
    class_names=numbered(60, "A{:03}", first=1),
    by_hand="Request the skeleton files at https://rose1.ntu.edu.sg/dataset/actionRecognition/, and set data to "
    "the folder that holds them",
    paper_epochs=30,
    defaults=protocol("efficientgcn_b0", 6, 30, augment=False),
    layouts="earl_ray.datasets.public.ntu60.reader:LAYOUTS",
)
