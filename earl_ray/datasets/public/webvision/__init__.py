"""The first 50 classes of WebVision 1.0 (Li et al., 2017)."""

from earl_ray.settings.dataset_facts import DatasetFacts, archives, numbered, protocol

WEBVISION = DatasetFacts(
    name="webvision",
    title="WebVision",
    about="the first 50 classes of WebVision's Google images",
    class_names=numbered(50),
    image_size=224,
    labels_are_true=False,
    paper_epochs=30,
    defaults=protocol("resnet34", 5, 30),
    layouts="earl_ray.datasets.public.webvision.reader:LAYOUTS",
    downloads=archives(
        "https://data.vision.ee.ethz.ch/cvl/webvision/", "info.tar", "google_resized_256.tar", "val_images_256.tar"
    ),
)
