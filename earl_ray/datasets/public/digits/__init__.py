"""The handwritten digits that ship with scikit-learn."""

from earl_ray.settings.dataset_facts import DatasetFacts, numbered, protocol

DIGITS = DatasetFacts(
    name="digits",
    title="Digits",
    about="8x8 handwritten digits that ship with scikit-learn",
    class_names=numbered(10),
    shape=(8, 8, 1),
    mean=(0.0,),
    std=(16.0,),
    brightest=16,
    flips=False,
    defaults=protocol("mlp", 5, 50, lr=0.1, augment=False, buffer_size=100),
    embedded="earl_ray.datasets.public.digits.reader:read",
)
