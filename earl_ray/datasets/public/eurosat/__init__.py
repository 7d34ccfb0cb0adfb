"""EuroSAT (Helber et al., 2019)."""

from earl_ray.settings.dataset_facts import VIT, DatasetFacts, archives, protocol, words

EUROSAT = DatasetFacts(
    name="eurosat",
    title="EuroSAT",
    about="64x64 satellite images of land use",
    class_names=words(
        "AnnualCrop Forest HerbaceousVegetation Highway Industrial Pasture PermanentCrop Residential River SeaLake"
    ),
    image_size=64,
    defaults=protocol(VIT, 5, 5),
    layouts="earl_ray.datasets.public.eurosat.reader:LAYOUTS",
    downloads=archives("https://zenodo.org/records/7711810/files/", "EuroSAT_RGB.zip"),
)
