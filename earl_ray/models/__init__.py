"""A model after its trial: exporting it, predicting with it, and teaching it more."""
