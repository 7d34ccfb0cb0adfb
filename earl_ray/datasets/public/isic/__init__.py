"""Task 3 of ISIC 2018 (Codella et al.; Tschandl et al.)."""

from earl_ray.settings.dataset_facts import VIT, DatasetFacts, archives, protocol, words

ISIC = DatasetFacts(
    name="isic",
    title="ISIC",
    about="skin lesions of ISIC 2018, without naevi",
    class_names=words("MEL BCC AKIEC BKL DF VASC"),
    image_size=224,
    defaults=protocol(VIT, 3, 30),
    layouts="earl_ray.datasets.public.isic.reader:LAYOUTS",
    downloads=archives(
        "https://isic-archive.s3.amazonaws.com/challenges/2018/ISIC2018_Task3_",
        *("Training_Input.zip", "Training_GroundTruth.zip", "Test_Input.zip", "Test_GroundTruth.zip"),
    ),
)
